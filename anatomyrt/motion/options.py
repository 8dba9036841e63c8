"""The choices that go into a motion model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from anatomyrt.arguments import checked
from anatomyrt.arrays import Array
from anatomyrt.geometry.structure import Structure
from anatomyrt.geometry.surface import DEFAULT_VERTICES
from anatomyrt.motion.cache import StepCache

Points = Mapping[str, Mapping[float, Array]]


@checked
@dataclass(frozen=True, kw_only=True, eq=False)
class ModelOptions:
    """What `build_model` takes besides the 4DCT."""

    targets: Sequence[str] = ()
    """The targets' names; the first is gated on. By default, each GTV, CTV and node."""
    points: Points = field(default_factory=dict)
    """Points to follow, as {name: {phase in percent: LPS position in mm}}."""
    corrections: Mapping[float, Mapping[str, Structure]] = field(default_factory=dict)
    """Redrawn contours, as {phase in percent: {name: structure}}. Each changes its own phase."""
    vertices: int = DEFAULT_VERTICES
    """In each surface mesh, from 300 to 50,000."""
    interior: bool = True
    """Whether to register the lungs even when every phase is contoured."""
    cache: StepCache | None = None
    """One `anatomyrt.motion.cache.StepCache()` for several builds repeats only what changed."""
