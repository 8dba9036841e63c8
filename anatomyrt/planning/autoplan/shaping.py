"""Everything that a plan is asked for, as objectives on structures that a planning system can hold.

The rings are those of the anatomy-match paper's scripts (Methods, Figure 2). The other helper
structures and the fall-off are ours.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.goals import Goal, Objective
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.autoplan.constraints import plain_goals
from anatomyrt.planning.autoplan.defaults import ceiling_gy, covering_gy
from anatomyrt.planning.autoplan.patient import ASSUMED_BODY, WATER_NAME, PatientModel
from anatomyrt.planning.autoplan.settings import DEFAULTS, REFERENCE_ISODOSE, SHAPING
from anatomyrt.planning.protocol import TARGETS, Ring
from anatomyrt.planning.roles import Roles

TISSUE, DISTANT, NEAR = "zTissue", "zDistant", "zNear"
"""TG-263 starts an optimisation structure's name with a z."""


@dataclass(frozen=True)
class FallOff:
    """A ceiling that falls linearly with the distance from each target, and is then level.

    It holds everywhere outside the highest targets. In a lower one it is at least that one's dose.
    """

    high_share: float
    """At the target's surface, as a share of its prescription."""
    low_share: float
    """At `distance_mm` and beyond."""
    distance_mm: float
    weight: float
    """On the mean square excess over the body, as for an objective."""

    def share_at(self, distance_mm: Array | float) -> Array:
        ends = self.high_share, self.low_share
        return np.asarray(np.interp(distance_mm, (0, self.distance_mm), ends))


@dataclass(frozen=True, eq=False)
class Helper:
    """A structure that is made only to be optimised on."""

    mask: Array
    """On the dose grid."""
    definition: str
    target: str = ""
    """If given, the helper is the part of this target that lies in `mask`."""


@dataclass(frozen=True, eq=False)
class PlanTerms:
    """What the optimiser starts from, beside the goals. A weight is on a mean square in Gy."""

    objectives: tuple[Objective, ...]
    """On targets, organs and `structures`."""
    structures: dict[str, Structure]
    """The rings and other helpers, each with its `definition`."""
    fall_off: FallOff | None
    parts: dict[Objective, str]
    """For a target's objective that holds in only a part of it, the helper that is that part."""


@dataclass(frozen=True, eq=False)
class Shaping:
    """The same, with the helpers on the dose grid."""

    objectives: tuple[Objective, ...]
    helpers: dict[str, Helper]
    fall_off: FallOff | None
    parts: dict[Objective, str] = field(default_factory=dict)
    ceiling_gy: float = 0.0
    """The most that the protocol allows at any point."""
    reference: Volume | None = None
    """A dose to mimic: see `mimic_terms`."""

    def terms(self, patient: PatientModel) -> PlanTerms:
        structures = {}
        for name, helper in self.helpers.items():
            mask = helper.mask & patient.mask(helper.target) if helper.target else helper.mask
            shape = Volume(patient.density.grid, mask).window(patient.scanned).cropped(1)
            structures[name] = Structure(name, shape, "CONTROL", definition=helper.definition)
        if not patient.has_outline:
            water = Volume(patient.density.grid, patient.body).cropped(1)
            structures[WATER_NAME] = Structure(
                WATER_NAME, water, "CONTROL", definition=ASSUMED_BODY
            )
        return PlanTerms(self.objectives, structures, self.fall_off, self.parts)


def shape_plan(
    patient: PatientModel,
    roles: Roles,
    objectives: Sequence[Objective],
    taken: Collection[str] = (),
) -> Shaping:
    """No helper gets a name that is `taken`."""
    volumes_cc = patient.volumes_cc
    goals = [goal for each in plain_goals(roles, volumes_cc).values() for goal in each]
    objectives = [o for o in objectives if o.structure in volumes_cc]
    ceiling = ceiling_gy(roles, [*goals, *objectives], volumes_cc)
    levels, top = roles.prescription_gy, roles.top_dose_gy
    targets = patient.mask(*levels)
    dosed = patient.mask(*levels, *dosed_organs(patient, [*goals, *objectives]))
    tissue, to_targets = patient.body & ~dosed, patient.distance_mm(*levels)
    helpers: dict[str, Helper] = {}
    moved: dict[Objective, str] = {}

    def add(name: str, helper: Helper) -> str:
        names = (name if number == 1 else f"{name}{number}" for number in count(1))
        name = next(n for n in names if n not in taken and helpers.get(n, helper) is helper)
        helpers[name] = helper
        return name

    def per_target_volume(weight: float, mask: Array) -> float:
        """A mean square over a large region is small, however much spills."""
        return float(f"{weight * mask.sum() / targets.sum():.3g}")

    covers = [
        covering_gy([goal for goal in goals if goal.structure == name], volumes_cc[name], dose_gy)
        / dose_gy
        for name, dose_gy in levels.items()
    ]
    edge_share = round(max(REFERENCE_ISODOSE, *covers), 3)
    radius_mm = np.cbrt(targets.sum() * patient.density.grid.voxel_mm3 * 3 / (4 * np.pi))
    shortest_mm = SHAPING.min_fall_off_mm[ceiling > DEFAULTS.max_uniform_ceiling_share * top]
    length_mm = np.clip(SHAPING.fall_off_radii * radius_mm, shortest_mm, SHAPING.max_fall_off_mm)
    fall_off = FallOff(
        edge_share,
        SHAPING.fall_off_share,
        round(float(length_mm)),
        per_target_volume(SHAPING.fall_off_weight, patient.body),
    )
    shaped = [o for o in objectives if o.structure not in levels]
    for name, dose_gy in levels.items():
        own = [o for o in objectives if o.structure == name]
        asked = [c.dose_gy for c in (*own, *goals) if c.structure == name and c.sense == ">="]
        floor = round(min([SHAPING.cold_spot_share * dose_gy, *asked]), 2)
        parts = _target_parts(patient, levels, name)
        for objective in (*own, Objective(name, "Dmin", ">=", floor, SHAPING.spot_weight)):
            key = objective.kind if objective.sense == ">=" else objective.sense
            if key not in parts:
                shaped.append(objective)
            elif part := parts[key]:
                moved[objective] = add(*part)
                shaped.append(replace(objective, structure=moved[objective]))

    rings = roles.rings or _default_rings(fall_off, top)
    beyond = SHAPING.distant_mm
    distant = tissue & (to_targets > beyond)
    near = patient.body & (to_targets <= beyond)
    ceilings = [
        *_rings(patient, rings, levels, tissue),
        (NEAR, Helper(near, f"The targets + {beyond:g} mm"), ceiling, SHAPING.hot_spot_weight),
        (
            TISSUE,
            Helper(tissue, "The body less the targets"),
            (edge_share + SHAPING.spill_share) * top,
            per_target_volume(SHAPING.spill_weight, tissue),
        ),
        (
            DISTANT,
            Helper(distant, f"The body beyond {beyond:g} mm from the targets"),
            SHAPING.distant_share * top,
            per_target_volume(SHAPING.distant_weight, distant),
        ),
    ]
    shaped += [
        Objective(add(name, helper), "Dmax", "<=", round(max_gy, 2), weight)
        for name, helper, max_gy, weight in ceilings
        if helper.mask[patient.scanned].any()
    ]
    return Shaping(tuple(shaped), helpers, fall_off, moved, ceiling)


def dosed_organs(patient: PatientModel, criteria: Sequence[Objective | Goal]) -> list[str]:
    """The structures with no prescription that must get dose, such as a CTV."""
    asking = {c.structure for c in criteria if c.sense != "<="}
    return [name for name in patient.organs if name in asking]


def _target_parts(
    patient: PatientModel, levels: Mapping[str, float], name: str
) -> dict[str, tuple[str, Helper] | None]:
    """Where minimum doses ("min_dose"), ceilings ("<=") and even doses ("=") hold, if in part."""
    parts: dict[str, tuple[str, Helper] | None] = {}
    mask = patient.mask(name)
    margin = np.round(SHAPING.build_up_mm / patient.density.grid.spacing[1::-1]).clip(1)
    deep = ndimage.minimum_filter(patient.body, (1, *(2 * margin.astype(int) + 1)))
    definition = name
    if deep[mask].any() and not deep[mask].all():
        definition += f" less {SHAPING.build_up_mm:g} mm under the skin"
        parts["min_dose"] = parts["="] = (f"z{name}_Deep", Helper(deep, definition, name))
    else:
        deep = np.ones_like(deep)
    if higher := [other for other in levels if levels[other] > levels[name]]:
        away = deep & (patient.distance_mm(*higher) > SHAPING.gradient_mm)
        if not away[mask].any():  # Nothing of it is far enough from a boost to be held down.
            parts["<="] = parts["="] = None
        elif not away[mask].all():
            definition += f" less {SHAPING.gradient_mm:g} mm round {', '.join(higher)}"
            parts["<="] = parts["="] = (f"z{name}_Only", Helper(away, definition, name))
    return parts


def _default_rings(fall_off: FallOff, top_gy: float) -> list[Ring]:
    edges = [round(share * fall_off.distance_mm) for share in SHAPING.ring_edges]
    return [
        Ring(name, TARGETS, inner, outer, top_gy * share, SHAPING.ring_weight)
        for name, inner, outer, share in zip(
            ("zRing_Near", "zRing_Far"), edges, edges[1:], SHAPING.ring_shares, strict=False
        )
    ]


def _rings(
    patient: PatientModel, rings: Sequence[Ring], levels: Mapping[str, float], tissue: Array
) -> Iterator[tuple[str, Helper, float, float]]:
    """A ring round the targets has a part for each dose level, with its ceiling scaled to that."""
    doses = sorted(set(levels.values()), reverse=True)
    for ring in rings:
        span = f"{ring.inner_mm:g} to {ring.outer_mm:g} mm from"
        if ring.around in patient.structures:
            distance = patient.distance_mm(ring.around)
            shell = tissue & (distance > ring.inner_mm) & (distance <= ring.outer_mm)
            yield ring.name, Helper(shell, f"{span} {ring.around}"), ring.max_gy, ring.weight
        elif ring.around == TARGETS:
            free = tissue & (patient.distance_mm(*levels) > ring.inner_mm)
            for dose_gy in doses:
                names = [name for name in levels if levels[name] == dose_gy]
                shell = free & (patient.distance_mm(*names) <= ring.outer_mm)
                free = free & ~shell
                name = f"{ring.name}_{dose_gy:g}" if len(doses) > 1 else ring.name
                helper = Helper(shell, f"{span} {', '.join(names)}")
                yield name, helper, ring.max_gy * dose_gy / doses[0], ring.weight
