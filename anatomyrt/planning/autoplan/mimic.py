"""Dose mimicking: a predicted dose as a ceiling on every point outside the targets.

The penalty is one-sided, so a plan is free to be colder. Targets keep the protocol's objectives.
"""

from dataclasses import dataclass, replace

import numpy as np

from anatomyrt.dose.dvh.goals import Objective
from anatomyrt.dose.optimisation.objectives import Region, Term
from anatomyrt.geometry.grid import Volume
from anatomyrt.planning.autoplan.patient import PatientModel
from anatomyrt.planning.autoplan.points import DosePoints


@dataclass(frozen=True)
class MimicSettings:
    """Weights per Gy², on the mean square excess over the reference."""

    organ_weight: float = 5.0
    tissue_weight: float = 5.0  # For each target volume of tissue.


MIMIC = MimicSettings()


def mimic_terms(patient: PatientModel, points: DosePoints, reference: Volume) -> list[Term]:
    """A term for each organ, and one for the body. Where `reference` is NaN, nothing is asked."""
    computed = patient.computed
    centres = patient.density.grid.centres(computed)[points.voxels]
    ceilings = (points.interpolation @ reference.sample(centres)).astype(np.float32)
    targets = patient.mask(*patient.targets)
    tissue = patient.body & ~targets
    parts = [
        (name, points.region(name, ~targets[computed]), MIMIC.organ_weight)
        for name in patient.organs
    ]
    weight = MIMIC.tissue_weight * tissue.sum() / targets.sum()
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
