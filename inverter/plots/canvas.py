"""A figure on which users' text stays text, saved whole or not at all."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib import dates, font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inverter.errors import InverterError
from inverter.files import PICTURE_FORMATS, PathLike, write_atomically

log = logging.getLogger("inverter")

CJK_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans CJK KR",
    "Noto Sans CJK SC",
    "Noto Sans JP",
    "Noto Sans KR",
    "Hiragino Sans",
    "Apple SD Gothic Neo",
    "Yu Gothic",
    "Malgun Gothic",
    "Microsoft YaHei",
    "WenQuanYi Zen Hei",
    "IPAGothic",
    "NanumGothic",
)


def picture_format(path: PathLike) -> str:
    kind = Path(path).suffix.lower().lstrip(".") or "png"
    if kind not in PICTURE_FORMATS:
        raise InverterError(f"Can't draw to {path}: give it one of the endings {', '.join(PICTURE_FORMATS)}.")
    return kind


@contextmanager
def canvas(path: PathLike, size: tuple[float, float]) -> Iterator[Figure]:
    kind, content = picture_format(path), io.BytesIO()
    installed = set(font_manager.fontManager.get_font_names())
    style = {
        "text.parse_math": False,
        "text.usetex": False,
        "font.family": ["DejaVu Sans", *(font for font in CJK_FONTS if font in installed)],
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught:  # type: ignore[arg-type]
        warnings.filterwarnings("always", "Glyph")
        figure = Figure(figsize=size, layout="constrained")
        yield figure
        figure.savefig(content, format=kind, dpi=110)
    if any("Glyph" in str(warning.message) for warning in caught):
        log.warning(f"No installed font has every character in {path}. Install one that does, such as Noto Sans CJK.")
    write_atomically(path, content.getvalue())


def label(name: str, most: int = 28) -> str:
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-(most - most // 2 - 1) :]}"


def time_axis(axes: Axes) -> None:
    """Short tick labels, if the x axis shows dates. Call it after plotting."""
    locator = axes.xaxis.get_major_locator()
    if isinstance(locator, dates.DateLocator):
        zone = getattr(locator, "tz", None)
        locator = dates.AutoDateLocator(tz=zone, minticks=3, maxticks=7)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=zone))
