"""The page in a real Chromium, with JavaScript off."""

import shutil
from itertools import combinations

import pytest
from playwright.sync_api import sync_playwright

from tests.results.report.runs import AWKWARD

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")]

LABELS = """svg => [...svg.querySelectorAll("text")].map(text => text.getBoundingClientRect().toJSON())"""
CONTRASTS = """() => {
    const luminance = colour => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map(c => ((c / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const page = luminance(getComputedStyle(document.body).backgroundColor);
    const inks = [...document.querySelectorAll("h1, h3, td, .small, .tag, text")].filter(one => !one.matches(".slow"))
        .map(one => luminance(getComputedStyle(one)[one.tagName == "text" ? "fill" : "color"]));
    return {page, least: Math.min(...inks.map(ink => Math.max(ink / page, page / ink)))};
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page with all of its folds open, and afterwards checks that it asked for nothing."""
    file, requests, complaints = tmp_path / "report.html", [], []
    context = browser.new_context(java_script_enabled=False, offline=True)

    def open_page(html, width=1200, scheme="light"):
        file.write_text(html.replace("<details>", "<details open>"), encoding="utf-8")
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.goto(file.as_uri())
        return page

    yield open_page
    context.close()
    assert (set(requests), complaints) == ({file.as_uri()}, [])


@pytest.mark.parametrize("width", [320, 390, 700, 820, 1400])
def test_it_fits_the_screen_and_charts_are_legible(show, slow_night, awkward_run, width):
    for html in (slow_night, awkward_run):
        page = show(html, width)
        assert page.evaluate("document.documentElement.scrollWidth") == width
        for chart in page.locator("svg").all():
            labels, name = chart.evaluate(LABELS), chart.get_attribute("aria-label")
            assert all(11 <= label["height"] <= 18 for label in labels), name
            assert not any(overlap(*pair) for pair in combinations(labels, 2)), name


def overlap(one, other):
    edges = (("left", "right"), ("top", "bottom"))
    return all(one[low] < other[high] and other[low] < one[high] for low, high in edges)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_can_be_read_in_light_and_dark(show, slow_night, scheme):
    contrasts = show(slow_night, scheme=scheme).evaluate(CONTRASTS)
    assert (contrasts["page"] > 0.5) == (scheme == "light")
    assert contrasts["least"] >= 4.5


def test_the_verdict_is_on_a_phones_first_screen(show, slow_night):
    assert show(slow_night, width=390).get_by_text("12.0.0").first.bounding_box()["y"] < 600


def test_users_text_is_shown_as_they_wrote_it(show, awkward_run):
    page = show(awkward_run)
    assert page.locator("script, img").count() == 0
    assert page.locator(".message").first.inner_text() == AWKWARD
    assert page.locator(".matrix tbody th").first.inner_text().startswith(AWKWARD)
