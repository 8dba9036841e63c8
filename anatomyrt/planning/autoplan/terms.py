"""The sample of points, and the terms that objectives and goals become on it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.goals import Goal
from anatomyrt.dose.optimisation.objectives import Sample, Term, is_maximum
from anatomyrt.dose.optimisation.weight_adaptation import AdaptiveTerms
from anatomyrt.planning.autoplan.fall_off import FallOffTerm
from anatomyrt.planning.autoplan.mimic import mimic_terms
from anatomyrt.planning.autoplan.patient import SPACING_MM, PatientModel
from anatomyrt.planning.autoplan.points import DosePoints, Rim
from anatomyrt.planning.autoplan.settings import SAMPLING
from anatomyrt.planning.autoplan.shaping import Shaping, dosed_organs


def build_terms(
    patient: PatientModel,
    levels: Mapping[str, float],
    shaping: Shaping,
    goals: Sequence[Goal],
    surroundings: Mapping[str, Array],
    spare_organs: bool,
) -> tuple[DosePoints, AdaptiveTerms, FallOffTerm | None]:
    """`goals` are plain ones, on structures or on the masks in `surroundings`."""
    computed, helpers = patient.computed, shaping.helpers
    limited = {g.structure for g in goals if is_maximum(g)} & {*patient.targets, *patient.organs}
    points = _dose_points(patient, [h.mask for h in helpers.values() if not h.target], limited)
    regions = {name: points.region(name) for name in patient.structures}
    regions |= {name: points.sample.region(mask[computed]) for name, mask in surroundings.items()}
    targets_cc = sum(regions[name].volume_cc for name in levels)
    for name in regions.keys() - {*levels, *patient.organs}:
        regions[name] = replace(regions[name], emphasis=regions[name].volume_cc / targets_cc)
    parts = {name: regions[name] for name in levels}
    for name, helper in helpers.items():
        mask = helper.mask[computed]
        parts[name] = (
            points.region(helper.target, mask) if helper.target else points.sample.region(mask)
        )
    terms = [Term.of(o, parts[o.structure]) for o in shaping.objectives if o.structure in parts]
    terms = [term for term in terms if term.region.places.size]
    around = {name for name, helper in helpers.items() if not helper.target}
    yielding = [term for term in terms if term.objective.structure in around]
    fall_off = (
        FallOffTerm(patient, levels, shaping.fall_off, points.sample) if shaping.fall_off else None
    )
    optional = [fall_off.term] if fall_off else []
    if shaping.reference:
        optional += mimic_terms(patient, points, shaping.reference)
    unspared = dosed_organs(patient, [*goals, *shaping.objectives])
    outside = ~patient.mask(*levels)[computed]
    organs = [name for name in patient.organs if spare_organs and name not in unspared]
    spared = {name: points.region(name, outside) for name in organs}
    adaptive = AdaptiveTerms(
        regions=regions,
        targets=list(levels),
        fixed=[term for term in terms if term not in yielding],
        yielding=yielding,
        optional=optional,
        organ_objectives=[o for o in shaping.objectives if o.structure not in parts],
        goals=goals,
        peaks={name: points.peak_region(name, patient.mask(name)[computed]) for name in limited},
        spared={name: region for name, region in spared.items() if region.places.size},
    )
    return points, adaptive, fall_off


def _dose_points(
    patient: PatientModel, helpers: Sequence[Array], limited: Collection[str]
) -> DosePoints:
    """The `limited` structures have a goal on their maximum."""
    grid, computed, targets = patient.density.grid, patient.computed, patient.targets
    occupancies = {name: occupancy[computed] for name, occupancy in patient.occupancies.items()}
    to_targets = patient.distance_mm(*targets)[computed]
    tissue, near = patient.body[computed] & (to_targets > 0), to_targets < SAMPLING.near_mm
    slices = ndimage.maximum_filter1d(patient.mask(*targets).any(axis=(1, 2)), 5)
    zones = near, to_targets < SAMPLING.fall_off_mm, slices[np.nonzero(computed)[0]]
    quotas = [(mask[computed], SAMPLING.ring_points) for mask in helpers]
    quotas += [(tissue & zone, SAMPLING.tissue_points) for zone in zones]
    besides = []
    rims, share = {}, min(SPACING_MM / grid.spacing.max(), 1) ** 2  # Fewer on a coarse grid.
    for name, occupancy in occupancies.items():
        rim = (occupancy > 0) & ~ndimage.minimum_filter(patient.mask(name), 3)[computed] & near
        inner = (occupancy > 0) & ~rim
        if name in targets:
            quotas += [(inner, SAMPLING.target_points)]
        else:
            quotas += [(inner, SAMPLING.organ_points), (inner & near, SAMPLING.organ_points)]
        if name in limited:
            quotas += [((occupancy > 0) & (to_targets == 0), SAMPLING.peak_points)]
        count = SAMPLING.target_rim_points if name in targets else SAMPLING.organ_rim_points
        rims[name] = Rim.of(patient.structures[name], grid, computed, rim, round(count * share))
        # Sample every voxel that the rim interpolates from, or hot spots there would go unseen.
        beside = np.bincount(rims[name].interpolation.indices, minlength=len(occupancy)) > 0
        besides += [(beside, len(occupancy))]
    quotas = [(mask, round(count * share)) for mask, count in quotas] + besides
    sample = Sample.thinned(np.argwhere(computed), grid.voxel_mm3 / 1000, quotas)
    return DosePoints(sample, occupancies, rims)
