"""The manual as a site. A strict build fails on a broken link or anchor, or on a page outside the navigation."""

import functools
import re
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright

from tests.support.commands import BIN
from tests.support.docs import ROOT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def build(checkout, into):
    return subprocess.run([BIN / "mkdocs", "build", "--site-dir", into], cwd=checkout, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    done = build(ROOT, folder)
    assert done.returncode == 0, done.stderr
    return folder


def test_no_page_loads_anything_from_another_host(site):
    pages = list(site.rglob("*.html"))
    assert len(pages) > len(list(ROOT.glob("docs/*.md")))
    for page in pages:
        assert not re.findall(r'<(?:link|script|img|iframe)\b[^>]*"(?:https?:)?//[^>]*>', page.read_text()), page


def test_a_broken_link_or_anchor_and_an_unlisted_page_fail_the_build(tmp_path):
    for folder in ("docs", "examples", "manual"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in [*ROOT.glob("*.md"), ROOT / "mkdocs.yml"]:
        shutil.copy(file, tmp_path)
    (tmp_path / "docs/unlisted.md").write_text("[a](gone.md) [b](alerts.md#nowhere) [c](../examples/gone.py)")
    done = build(tmp_path, tmp_path / "site")
    warnings = "".join(line for line in done.stderr.split("INFO") if "WARNING" in line)
    assert done.returncode == 1
    assert all(part in warnings for part in ("gone.md", "#nowhere", "gone.py", "- docs/unlisted.md")), done.stderr


@pytest.fixture
def address(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_search_finds_a_setting_without_asking_another_host(address):
    outside = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"]).new_page()
        page.set_default_timeout(120_000)
        page.route(
            lambda url: not url.startswith(address), lambda route: (outside.append(route.request), route.abort())
        )
        page.goto(address)
        page.get_by_placeholder("Search").press_sequentially("capacity_wait_s")
        page.locator(".md-search-result a[href*='settings-reference'][href$='#aws']").click()
        page.get_by_role("cell", name="aws.capacity_wait_s").wait_for()
    assert outside == []
