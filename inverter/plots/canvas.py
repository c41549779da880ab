"""A figure on which users' text stays text, saved whole or not at all."""

import io
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import dates, font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from inverter.errors import InverterError, log
from inverter.files import PICTURE_FORMATS, PathLike, write_atomically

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


def _style() -> AbstractContextManager[None]:
    installed = set(font_manager.fontManager.get_font_names())
    style = {
        "text.parse_math": False,
        "text.usetex": False,
        "font.family": ["DejaVu Sans", *(font for font in CJK_FONTS if font in installed)],
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    return matplotlib.rc_context(style)  # type: ignore[arg-type]


class Picture(Figure):
    """A figure that keeps its style whenever it is saved, and that a notebook shows without pyplot."""

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        with _style():
            super().savefig(*arguments, **keywords)

    def content(self, kind: str) -> bytes:
        content = io.BytesIO()
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", "Glyph")
            self.savefig(content, format=kind, dpi=110)
        if any("Glyph" in str(warning.message) for warning in caught):
            log.warning("No installed font has every character in the picture. Install one, such as Noto Sans CJK.")
        return content.getvalue()

    def _repr_png_(self) -> bytes:
        return self.content("png")


@contextmanager
def canvas(path: PathLike | None, size: tuple[float, float]) -> Iterator[Figure]:
    """Once it is drawn, the figure is saved to `path`, if there is one."""
    kind = None if path is None else picture_format(path)
    with _style():
        figure = Picture(figsize=size, layout="constrained")
        yield figure
    if path is not None and kind is not None:
        write_atomically(path, figure.content(kind))


def label(name: str, most: int = 28) -> str:
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-(most - most // 2 - 1) :]}"


class _Dates(dates.ConciseDateFormatter):
    def __init__(self, locator: dates.DateLocator, tz: Any) -> None:
        super().__init__(locator, tz=tz)
        self._zone = tz

    def get_offset(self) -> str:
        """The days that are shown. matplotlib names the last tick's month, which misleads across a month's end."""
        if not super().get_offset() or self.axis is None:
            return ""
        days = (f"{dates.num2date(edge, self._zone):%Y-%m-%d}" for edge in self.axis.get_data_interval())
        return " to ".join(dict.fromkeys(days))


def time_axis(axes: Axes) -> None:
    """Short tick labels, if the x axis shows dates. Call it after plotting."""
    locator = axes.xaxis.get_major_locator()
    if isinstance(locator, dates.DateLocator):
        zone = getattr(locator, "tz", None)
        locator = dates.AutoDateLocator(tz=zone, minticks=3, maxticks=7)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(_Dates(locator, tz=zone))
