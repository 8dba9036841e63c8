"""One self-contained, printable HTML page, built from a few kinds of block."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from numbers import Real
from pathlib import Path
from typing import Literal, Self

import jinja2
from matplotlib.figure import Figure

from anatomyrt import __version__
from anatomyrt.formatting import readable
from anatomyrt.io.storage.atomic import atomic_file

Tone = Literal["plain", "good", "warning", "bad"]


@dataclass(frozen=True)
class Text:
    """A paragraph, or a table cell with a tone. Any tone but plain is highlighted."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Link:
    """A table cell that opens a file, by its path from the page's folder."""

    text: str
    path: Path


@dataclass(frozen=True)
class Facts:
    """Labelled values, such as inputs and settings."""

    values: Mapping[str, object]


@dataclass(frozen=True)
class Table:
    """Cells are text, numbers, None, `Text` or `Link`."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""
    decimals: int = 2

    @property
    def numeric_columns(self) -> set[int]:
        """The columns that hold numbers, and so align right."""
        cells = ((place, cell) for row in self.rows for place, cell in enumerate(row))
        return {p for p, cell in cells if isinstance(cell, Real) and not isinstance(cell, bool)}


@dataclass(frozen=True)
class Picture:
    png: bytes
    caption: str

    @classmethod
    def of(cls, figure: Figure, caption: str) -> Self:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=130, pil_kwargs={"compress_level": 3})
        return cls(buffer.getvalue(), caption)

    @property
    def uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode("ascii")


Block = Text | Facts | Table | Picture


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def write_report(
    path: Path,
    title: str,
    sections: Sequence[Section],
    subtitle: str = "",
    reviewer: str = "",
    synthetic: bool = False,
) -> None:
    """Every report states the version, the date, its reviewer and that it is for research."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("anatomyrt", "data"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(readable=readable, kind=lambda block: type(block).__name__)
    page = environment.get_template("report.html").render(
        title=title,
        subtitle=subtitle,
        sections=[section for section in sections if section.blocks],
        reviewer=reviewer,
        synthetic=synthetic,
        version=__version__,
        date=datetime.now().strftime("%Y-%m-%d %H:%M"),
    )
    with atomic_file(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
