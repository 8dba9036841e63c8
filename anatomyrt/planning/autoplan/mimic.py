"""Dose mimicking: a predicted dose as a ceiling on every point outside the targets.

The penalty is one-sided, so a plan is free to be colder. Targets keep the protocol's objectives.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from anatomyrt.dose.dvh.goals import Objective
from anatomyrt.dose.optimisation.objectives import Region, Term
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.autoplan.patient import PatientModel
from anatomyrt.planning.autoplan.points import DosePoints
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.planning.prediction.volume import PredictedDose
from anatomyrt.planning.review import objectives_of
from anatomyrt.planning.review.expected_dose import dose_withheld
from anatomyrt.planning.review.objectives import MIMIC, scatter_gy


@dataclass(frozen=True)
class MimicSettings:
    """The weights are per Gy², on the mean square excess over the reference.

    They were set by trial on OpenKBP's pt_201, 215, 225 and 227.
    """

    uncertainties: float = 1.0  # How far the reference lies below the predicted dose.
    organ_weight: float = 2.0
    tissue_weight: float = 1.0  # For each target volume of tissue.


MIMICKING = MimicSettings()


def is_mimicked(match: MatchResult) -> bool:
    """Whether its rule asks for that, and it predicts a 3D dose."""
    return match.review.rule == MIMIC and not dose_withheld(match)


def asks_the_same(first: MatchResult, second: MatchResult) -> bool:
    """Whether two reviews of a match would give one plan."""

    def asked(match: MatchResult) -> object:
        mimicked = is_mimicked(match) and (match["bands"], overridden_structures(match))
        return objectives_of(match), mimicked

    return asked(first) == asked(second)


def overridden_structures(match: MatchResult) -> set[str]:
    """Those with an objective that the reviewer has changed, which no prediction may overrule."""
    return {o.structure for o in match.objectives if o.key in match.review.overrides}


def reference_dose(
    predicted: PredictedDose, match: MatchResult, structures: Mapping[str, Structure]
) -> Volume:
    """The ceiling of each voxel, or NaN."""
    grid, asked = predicted.dose.grid, predicted.region.values.copy()
    for name in overridden_structures(match):
        asked &= structures[name].occupancy(grid) == 0
    ceilings = predicted.dose.values - MIMICKING.uncertainties * predicted.uncertainty.values
    return Volume(grid, np.where(asked, ceilings.clip(scatter_gy(match.evidence)), np.nan))


def mimic_terms(patient: PatientModel, points: DosePoints, reference: Volume) -> list[Term]:
    """A term for each organ, and one for the body. Where `reference` is NaN, nothing is asked."""
    computed = patient.computed
    centres = patient.density.grid.centres(computed)[points.voxels]
    ceilings = (points.interpolation @ reference.sample(centres)).astype(np.float32)
    targets = patient.mask(*patient.targets)
    tissue = patient.body & ~targets
    parts = [
        (name, points.region(name, ~targets[computed]), MIMICKING.organ_weight)
        for name in patient.organs
    ]
    weight = MIMICKING.tissue_weight * tissue.sum() / targets.sum()
    parts.append(("normal tissue", points.sample.region(tissue[computed]), weight))
    terms = []
    for name, whole, weight in parts:
        known = np.isfinite(ceilings[whole.places])
        if known.any():
            region = Region(whole.places[known], whole.volumes_cc[known])
            levels = ceilings[region.places]
            highest = round(float(levels.max()), 1)
            aim = Objective(f"The predicted dose in {name}:", "Dmax", "<=", highest, float(weight))
            terms.append(replace(Term.of(aim, region), level_gy=levels))
    return terms
