import re
import shlex
from pathlib import Path

from manual.reference import metrics_by_stage

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
DOCUMENTED_METRICS = {name: one for stage in metrics_by_stage().values() for name, one in stage["metrics"].items()}


def _all_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def _lines(block):
    return [line for line in block.replace("\\\n", " ").splitlines() if shlex.split(line, comments=True)]


def blocks(page, language):
    return [text for its, text in _all_blocks(page) if its == language]


def commands(page):
    return [line for block in blocks(page, "sh") for line in _lines(block)]


def follow(page, folder, stand_ins):
    """Yields the page's commands in order, and meanwhile saves each block that starts with its file's name."""
    for language, text in _all_blocks(page):
        text = re.sub("|".join(map(re.escape, stand_ins)), lambda found: stand_ins[found[0]], text)
        if language == "sh":
            yield from _lines(text)
        elif named := re.match(r"# ([\w-]+\.\w+)(, continued)?\n", text):
            with (folder / named[1]).open("a" if named[2] else "w") as file:
                file.write(text)


def unlike_the_manual(stages):
    """The metrics whose unit, direction or role is not the one in manual/metrics.yaml."""
    return [
        one
        for stage in stages
        for one in stage.metrics
        if (
            shown := DOCUMENTED_METRICS.get(one.name) or DOCUMENTED_METRICS.get(one.name.replace(stage.name, "NAME", 1))
        )
        and (one.unit, one.better, one.role) != (shown.unit, shown.better, shown.role)
    ]
