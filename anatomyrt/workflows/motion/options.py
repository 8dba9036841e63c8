"""The options that every workflow on a 4DCT shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from anatomyrt.arguments import checked
from anatomyrt.geometry.surface import DEFAULT_VERTICES


@checked
@dataclass(frozen=True, kw_only=True)
class FourDCTOptions:
    """How to read a 4DCT, and what to follow through it."""

    targets: Sequence[str] = ()
    """The targets' names; the first is gated on. By default, each GTV, CTV and node."""
    points: Path | str | None = None
    """A CSV of points to follow: phase, point, x_mm, y_mm and z_mm, in LPS."""
    phase_table: Path | str | Mapping[str, float | str | None] | None = None
    """Corrects which series is which phase, as for `read_fourdct`."""
    corrections: Path | str | None = None
    """A folder of redrawn contours named by phase, such as 30.seg.nrrd."""
    cache: Path | str | None = None
    """A folder with which a later run repeats only the steps whose inputs have changed."""
    vertices: int = DEFAULT_VERTICES
    """In each surface mesh, from 300 to 50,000."""
    position: str = ""
    """How the patient lay, such as HFS or HFP, where the files do not say."""
