"""The sample of points, and the terms that objectives and goals become on it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.goals import Goal, Objective
from anatomyrt.dose.optimisation.objectives import Sample, Term
from anatomyrt.dose.optimisation.weight_adaptation import AdaptiveTerms
from anatomyrt.planning.autoplan.mimic import mimic_terms
from anatomyrt.planning.autoplan.patient import PatientModel
from anatomyrt.planning.autoplan.points import DosePoints, Rim
from anatomyrt.planning.autoplan.settings import SAMPLING, SHAPING
from anatomyrt.planning.autoplan.shaping import FallOff, Shaping, dosed_organs


def build_terms(
    patient: PatientModel,
    levels: Mapping[str, float],
    shaping: Shaping,
    goals: Sequence[Goal],
    surroundings: Mapping[str, Array],
    spare_organs: bool,
) -> tuple[DosePoints, AdaptiveTerms]:
    """`goals` are plain ones, on structures or on the masks in `surroundings`."""
    computed, helpers = patient.computed, shaping.helpers
    points = _dose_points(patient, [h.mask for h in helpers.values() if not h.target])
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
    if shaping.fall_off:
        yielding.append(_fall_off_term(patient, levels, shaping.fall_off, points.sample))
    if shaping.reference:
        yielding += mimic_terms(patient, points, shaping.reference)
    unspared = dosed_organs(patient, [*goals, *shaping.objectives])
    outside = ~patient.mask(*levels)[computed]
    organs = [name for name in patient.organs if spare_organs and name not in unspared]
    spared = {name: points.region(name, outside) for name in organs}
    return points, AdaptiveTerms(
        regions=regions,
        targets=list(levels),
        fixed=[term for term in terms if term not in yielding],
        yielding=yielding,
        organ_objectives=[o for o in shaping.objectives if o.structure not in parts],
        goals=goals,
        spared={name: region for name, region in spared.items() if region.places.size},
    )


def _dose_points(patient: PatientModel, helpers: Sequence[Array]) -> DosePoints:
    grid, computed, targets = patient.density.grid, patient.computed, patient.targets
    occupancies = {name: occupancy[computed] for name, occupancy in patient.occupancies.items()}
    to_targets = patient.distance_mm(*targets)[computed]
    tissue, near = patient.body[computed] & (to_targets > 0), to_targets < SAMPLING.near_mm
    slices = ndimage.maximum_filter1d(patient.mask(*targets).any(axis=(1, 2)), 5)
    zones = near, to_targets < SAMPLING.fall_off_mm, slices[np.nonzero(computed)[0]]
    quotas = [(mask[computed], SAMPLING.ring_points) for mask in helpers]
    quotas += [(tissue & zone, SAMPLING.tissue_points) for zone in zones]
    rims = {}
    for name, occupancy in occupancies.items():
        rim = (occupancy > 0) & ~ndimage.minimum_filter(patient.mask(name), 3)[computed] & near
        inner = (occupancy > 0) & ~rim
        if name in targets:
            quotas += [(inner, SAMPLING.target_points)]
        else:
            quotas += [(inner, SAMPLING.organ_points), (inner & near, SAMPLING.organ_points)]
        count = SAMPLING.target_rim_points if name in targets else SAMPLING.organ_rim_points
        rims[name] = Rim.of(patient.structures[name], grid, computed, rim, count)
        # Sample every voxel that the rim interpolates from, or hot spots there would go unseen.
        beside = np.bincount(rims[name].interpolation.indices, minlength=len(occupancy)) > 0
        quotas += [(beside, len(occupancy))]
    sample = Sample.thinned(np.argwhere(computed), grid.voxel_mm3 / 1000, quotas)
    return DosePoints(sample, occupancies, rims)


def _fall_off_term(
    patient: PatientModel, levels: Mapping[str, float], fall_off: FallOff, sample: Sample
) -> Term:
    def sampled(values: Array) -> Array:
        return np.asarray(values[patient.computed][sample.chosen])

    top, half_voxel = max(levels.values()), patient.density.grid.spacing.mean() / 2
    highest = patient.mask(*(name for name in levels if levels[name] == top))
    region = sample.region((patient.body & ~highest)[patient.computed])
    ceilings = np.zeros(len(region.places), np.float32)
    for name, dose_gy in levels.items():
        distance = sampled(patient.distance_mm(name))[region.places]
        outside = fall_off.share_at(distance - half_voxel)
        share = np.where(distance > 0, outside, SHAPING.lower_level_share)
        ceilings = np.maximum(ceilings, dose_gy * share, dtype=np.float32)
    level_gy = round(fall_off.high_share * top, 2)
    objective = Objective("Dose fall-off:", "Dmax", "<=", level_gy, fall_off.weight)
    return replace(Term.of(objective, region), level_gy=ceilings)
