"""matplotlib's figures as inline SVG, coloured and lettered by the page's style sheet.

Only numbers and dates are drawn. Titles and legends are HTML, so that they wrap, and so that no name of the user's
is ever read as markup or as mathematics.
"""

import functools
import io
import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from markupsafe import Markup

from nighttrain.common.home import home

if TYPE_CHECKING:
    import matplotlib.axes

Axes: TypeAlias = "matplotlib.axes.Axes"
"""Only named here, since matplotlib is slow to import."""
WIDTH, HEIGHT = 320, 160
LEFT, RIGHT, TOP, BOTTOM = 46, 16, 16, 24
LINES = ("line-1", "line-2", "line-3", "line-4", "line-5", "line-6")
INK = {name: f"#0000{n:02x}" for n, name in enumerate(("muted", "rule", "good", "bad", "warn", *LINES), start=1)}
"""For each colour of the style sheet, a stand-in that matplotlib accepts."""

_STYLE = {
    "svg.fonttype": "none",
    "font.size": 11,
    "axes.titley": 1,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.edgecolor": INK["rule"],
    "grid.color": INK["rule"],
    "lines.linewidth": 1.75,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top")},
    "xtick.color": INK["rule"],
    "xtick.labelcolor": INK["muted"],
    "xtick.major.pad": 6,
    "ytick.left": False,
    "ytick.labelcolor": INK["muted"],
    "ytick.major.pad": 2,
}
_NEEDLESS = re.compile(
    r' id="[\w.]+_\d+"'  # every figure has the same ids
    r'|font(-size|-family)?: [^;"]+;? ?'
    r'| transform="rotate\(-?0 [^"]*"'
    r"|xlink:"
    r'|(?<=\.\d\d)\d{3,4}(?=[ "\n)])'  # a hundredth of a pixel is enough
)


@dataclass(frozen=True)
class Chart:
    title: str
    subtitle: str
    svg: Markup
    legend: Sequence[tuple[str, str]] = ()
    """Names, each with its colour."""


def draw(description: str, plot: Callable[[Axes], object]) -> Markup:
    """`description` is for screen readers, and tells this chart from the page's others."""
    _import_quietly()
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    style: Any = {**matplotlib.rcParamsDefault, **_STYLE, "svg.hashsalt": description}
    del style["backend"]  # reading it would start the search for a window system
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(WIDTH / 72, HEIGHT / 72))
        axes = figure.add_axes((LEFT / WIDTH, BOTTOM / HEIGHT, 1 - (LEFT + RIGHT) / WIDTH, 1 - (TOP + BOTTOM) / HEIGHT))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
        axes.yaxis.set_major_formatter(lambda value, _: tick(round(value, 15)))  # a zero may come as 1e-17
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_label_coords(0, 0)  # or matplotlib measures every tick to place a label that we never set
        plot(axes)
        file = io.StringIO()
        figure.savefig(file, format="svg", transparent=True)
    svg = file.getvalue()
    body = _NEEDLESS.sub("", svg[svg.index('<g id="figure_1"') :])
    for name, stand_in in INK.items():
        body = body.replace(stand_in, f"var(--{name})")
    opening = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">').format(WIDTH, HEIGHT, description)
    return opening + Markup(" ".join(body.split()).replace("> <", "><"))


def tick(value: float) -> str:
    """Short enough for the margin."""
    if value and not 1e-4 <= abs(value) < 1e15:
        return f"{value:.2g}"
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= max(size, 1e4):
            return f"{value / size:.4g}{suffix}"
    return f"{value:,.5g}"


@functools.cache
def _import_quietly() -> None:
    """On import matplotlib reads the user's settings, writes a list of fonts, and complains about either."""
    logger = logging.getLogger("matplotlib")
    ours = {"MPLCONFIGDIR": str(home() / "matplotlib"), "MPLBACKEND": "svg"}
    level, theirs = logger.level, {name: os.environ[name] for name in ours if name in os.environ}
    logger.setLevel(logging.CRITICAL)
    os.environ.update(ours)
    try:
        import matplotlib.figure  # noqa: F401
    finally:
        logger.setLevel(level)
        for name in ours:
            del os.environ[name]
        os.environ.update(theirs)
