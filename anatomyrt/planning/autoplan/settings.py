"""What a plan is made with, and the planner's tuning numbers.

The numbers were set by trial on the same patients as those of dose/optimisation/settings.py, unless
a field says otherwise. A "share" is a fraction of a prescription, and weights are per Gy².
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from anatomyrt.arrays import CPU, Device
from anatomyrt.dose.engine.kernels import BeamModel, generic_beam
from anatomyrt.dose.engine.machines import Machine, generic_machine
from anatomyrt.dose.optimisation.arcs import Arc
from anatomyrt.errors import Hint, InputError
from anatomyrt.planning.autoplan.density import CtCurve
from anatomyrt.planning.case import Beam

METHOD_VERSION = 5
"""Raised when the same input gives another plan, so that resumed work does not mix the two."""
MAX_BEAMS, MAX_SEGMENTS = 24, 50  # Beyond any step-and-shoot plan; they bound time and memory.
REFERENCE_ISODOSE = 0.95  # Of a prescription: what should enclose its target (ICRU 50).


@dataclass(frozen=True)
class PlannerSettings:
    beam: BeamModel = field(default_factory=generic_beam)
    segments: int = 12  # For each field, at most.
    spare_organs: bool = True  # Go on lowering organ doses once their objectives hold.
    device: Device = CPU
    ct_curve: CtCurve | None = None  # None is a generic scanner's.
    machine: Machine | None = None
    arcs: tuple[Arc, ...] = ()  # With none, the plan is step and shoot.
    has_stated_arcs: bool = False  # If not, they are full arcs, which are cut short round metal.
    spacing_mm: float | None = None  # Of the dose grid; None chooses it for the targets.

    @property
    def linac(self) -> Machine:
        """The machine or, without one, the beam's generic leaves."""
        return self.machine or generic_machine(self.beam)

    def require_deliverable(self, beams: Sequence[Beam]) -> None:
        """The limits that can be checked before a patient is read."""
        if len(beams) > MAX_BEAMS:
            raise InputError(
                f"The protocol has {len(beams)} beams: list up to {MAX_BEAMS} under [beams]."
            )
        if not 1 <= self.segments <= MAX_SEGMENTS:
            hint = Hint(f"ask for 1 to {MAX_SEGMENTS}", "segments")
            raise InputError(f"A field cannot have {self.segments} segments", hint)
        if wrong := {b.energy_mv for b in beams} - {None, self.beam.energy_mv}:
            raise InputError(
                f"The protocol asks for {wrong.pop():g} MV, but the beam is "
                f"{self.beam.energy_mv:g} MV: fit a beam of that energy, or change the protocol."
            )


@dataclass(frozen=True)
class SamplingSettings:
    """About how many points the optimiser reads the dose at."""

    target_points: int = 10_000
    organ_points: int = 3000  # And as many again near the targets.
    peak_points: int = 30_000  # Inside the targets, of a structure with a goal on its maximum.
    ring_points: int = 4000
    tissue_points: int = 10_000  # Near the targets, in the fall-off, and in their slices.
    near_mm: float = 10.0  # What counts as near a target.
    fall_off_mm: float = 35.0
    target_rim_points: int = 30_000
    organ_rim_points: int = 8000
    rim_points_per_voxel: int = 6
    drawn_points: tuple[int, int] = (200, 400_000)  # In a whole structure, to pick its rim's from.
    slab_points: int = 100_000  # For a structure's DVH as stacked slabs.


@dataclass(frozen=True)
class ShapingSettings:
    """The terms that every plan gets. Those of tissue are weighted for each target volume of it."""

    cold_spot_share: float = 0.93  # The floor in each target, unless the protocol names a lower.
    spot_weight: float = 3000.0
    hot_spot_share: float = 1.09  # The ceiling, unless the protocol allows or asks for more.
    hot_spot_weight: float = 20_000.0
    spill_share: float = 0.02  # Outside the targets it lies this far above the covering isodose.
    spill_weight: float = 4000.0
    distant_mm: float = 20.0  # Tissue beyond this is distant.
    distant_share: float = 0.7  # Its ceiling.
    distant_weight: float = 4000.0
    gradient_mm: float = 6.0  # A lower dose level's ceiling starts this far from a higher level.
    build_up_mm: float = 5.0  # Target this near the skin has no minimum dose, but counts in goals.

    fall_off_share: float = 0.5  # The fall-off goes from the covering isodose to this, at least.
    fall_off_radii: float = 0.6  # Of the targets as a sphere: it then ends at 4 times their volume.
    min_fall_off_mm: tuple[float, float] = (25.0, 8.0)  # Round a uniform dose, and a hot target.
    max_fall_off_mm: float = 30.0
    fall_off_weight: float = 70.0
    far_excess_share: float = 0.003
    """The far level rises until the dose above it is only this much of the targets' own."""
    lower_level_share: float = 1.03  # Where the fall-off levels out inside a lower target.

    # The two rings of a protocol that has none.
    ring_edges: tuple[float, float, float] = (0.25, 0.75, 2.0)  # In lengths of the fall-off.
    ring_shares: tuple[float, float] = (0.9, 0.7)
    ring_weight: float = 5.0


@dataclass(frozen=True)
class DefaultObjectives:
    """For a structure that has only goals. The weights are those of the built-in protocols."""

    room_share: float = 0.02  # A target's floor and uniform dose lie this far above its coverage.
    spread_share: float = 0.05  # Its ceiling lies at most this far above the uniform dose.
    floor_weight: float = 100.0
    ceiling_weight: float = 50.0
    uniform_weights: tuple[float, float] = (20.0, 5.0)  # In the highest target, and in the others.
    max_uniform_ceiling_share: float = 1.2  # A protocol that allows more wants no uniform dose.
    tail_factor: float = 1.05  # A limit on the hottest few per cent allows a maximum this far over.
    stereotactic_fraction_gy: float = 7.0  # From here up, a target with no upper limit may be hot:
    stereotactic_ceiling_share: float = 1.33  # the prescription is then the 75% isodose.
    organ_weights: tuple[float, float] = (10.0, 50.0)  # For a goal, and for a hard limit.
    organ_room_share: float = 0.03  # Of the goal's value.


SAMPLING, SHAPING, DEFAULTS = SamplingSettings(), ShapingSettings(), DefaultObjectives()
