"""The built-in dose fall-off as a term, at a level that the plan's beams can reach."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.goals import Objective
from anatomyrt.dose.optimisation.objectives import Sample, Term
from anatomyrt.planning.autoplan.patient import PatientModel
from anatomyrt.planning.autoplan.settings import SHAPING
from anatomyrt.planning.autoplan.shaping import FallOff


class FallOffTerm:
    """A ceiling for each point. It has no weight until it is fitted."""

    def __init__(
        self, patient: PatientModel, levels: Mapping[str, float], fall_off: FallOff, sample: Sample
    ) -> None:
        self._shape, self._levels, self._top_gy = fall_off, levels, max(levels.values())
        highest = patient.mask(*(name for name in levels if levels[name] == self._top_gy))
        region = sample.region((patient.body & ~highest)[patient.computed])
        places, grid = sample.chosen[region.places], patient.density.grid
        self._distances_mm = {
            name: patient.distance_mm(name)[patient.computed][places] - grid.spacing.mean() / 2
            for name in levels
        }
        self._targets_cc = patient.mask(*levels).sum() * grid.voxel_mm3 / 1000
        level_gy = round(fall_off.high_share * self._top_gy, 2)
        objective = Objective("Dose fall-off:", "Dmax", "<=", level_gy, fall_off.weight)
        self.term = replace(Term.of(objective, region), level_gy=self._ceilings_gy(), weight=0)

    @property
    def fall_off(self) -> FallOff:
        """As it is now being optimised."""
        return replace(self._shape, weight=float(f"{self.term.weight:.3g}"))

    def fit(self, dose: Array) -> None:
        """Raise the far level to what the beams reach, as a `dose` without this term shows it.

        A few beams need a certain entrance dose to reach a deep target. A ceiling under that can
        only move the dose about, at the cost of the target's homogeneity and the organs.
        """
        region, fall_off = self.term.region, self._shape
        is_far = self.term.level_gy <= np.float32(fall_off.low_share * self._top_gy + 1e-3)
        doses, volumes = dose[region.places[is_far]] / self._top_gy, region.volumes_cc[is_far]
        shares = np.linspace(fall_off.high_share, fall_off.low_share, 50)
        excess = [(doses - share).clip(0) @ volumes / self._targets_cc for share in shares]
        low_share = float(np.interp(SHAPING.far_excess_share, excess, shares))
        self._shape = replace(fall_off, low_share=round(low_share, 3))
        self.term.level_gy, self.term.weight = self._ceilings_gy(), fall_off.weight

    def _ceilings_gy(self) -> Array:
        each = [
            self._levels[name]
            * np.where(distance > 0, self._shape.share_at(distance), SHAPING.lower_level_share)
            for name, distance in self._distances_mm.items()
        ]
        return np.asarray(np.max(each, axis=0), np.float32)
