"""What a delivery technique optimises: one patient's terms, adapted from round to round."""

from collections.abc import Callable, Mapping

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh import sampled_dvh
from anatomyrt.dose.dvh.goals import Goal
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.dose.dvh.metrics import D2CM_DISTANCE_MM
from anatomyrt.dose.dvh.surroundings import Surroundings
from anatomyrt.dose.engine.operator import DoseOperator
from anatomyrt.dose.optimisation.settings import Patience
from anatomyrt.dose.optimisation.weight_adaptation import best_scale, goals_in_reach
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.autoplan.constraints import BEYOND, ISODOSE, plain_goals
from anatomyrt.planning.autoplan.patient import PatientModel
from anatomyrt.planning.autoplan.settings import REFERENCE_ISODOSE, SAMPLING
from anatomyrt.planning.autoplan.shaping import FallOff, Shaping
from anatomyrt.planning.autoplan.terms import build_terms
from anatomyrt.planning.roles import Roles

DvhCallback = Callable[[dict[str, Dvh]], None]
"""Receives the DVHs after every round."""


class PlanningProblem:
    """A round minimises `terms` at `points`, then calls `evaluate`, perhaps `check`, `adapt`."""

    def __init__(
        self,
        patient: PatientModel,
        roles: Roles,
        shaping: Shaping,
        spare_organs: bool,
        on_round: DvhCallback,
    ) -> None:
        self.patient, self.fractions = patient, roles.fractions
        self.fraction_gy = roles.top_dose_gy / roles.fractions
        self._roles, self._on_round = roles, on_round
        self.goals = plain_goals(roles, patient.volumes_cc)
        """The protocol's, each with the plain ones that stand for it."""
        self._plain = list(dict.fromkeys(goal for each in self.goals.values() for goal in each))
        self._surroundings = {
            name: _surroundings(name, patient)
            for name in dict.fromkeys(goal.structure for goal in self._plain)
            if name not in patient.structures
        }
        self.points, self._adaptive, self._fall_off = build_terms(
            patient, roles.prescription_gy, shaping, self._plain, self._surroundings, spare_organs
        )
        self.terms, self._is_first_round = self._adaptive.terms, True

    @property
    def fall_off(self) -> FallOff | None:
        """As it is being optimised."""
        return self._fall_off.fall_off if self._fall_off else None

    def initial_scale(self, operator: DoseOperator, fluence: Array) -> float:
        """The factor that gives the highest target its prescription on average."""
        levels = self._roles.prescription_gy
        hottest = max(levels, key=levels.__getitem__)
        return levels[hottest] / self._adaptive.trial(operator, fluence).dvhs[hottest].mean_gy

    def evaluate(self, operator: DoseOperator, fluence: Array) -> None:
        """Take a round's result."""
        self._trial = self._adaptive.trial(operator, fluence)
        self._on_round({name: self._trial.dvhs[name] for name in self.patient.structures})

    def check(self, dose: Volume) -> tuple[float, list[Goal]]:
        """Correct the sample by that result's full dose.

        Returns the best factor on the MU, and the goals that further rounds could then gain.
        """
        structures = self.patient.structures
        around = {
            goal.structure: self._dvh_around(goal, structures[index.structure], dose)
            for index, plain in self.goals.items()
            for goal in plain
            if goal.structure in self._surroundings
        }
        readings = dvhs_of(structures, dose) | around, _slab_dvhs(structures, dose) | around
        self._adaptive.calibrate(self._trial, readings)
        scale = best_scale(self._plain, readings)
        return scale, goals_in_reach(self._plain, readings, scale)

    def adapt(self, patience: Patience, spare_organs: bool = False) -> None:
        """Change the terms for the next round."""
        self._adaptive.adapt(self._trial, patience)
        if self._is_first_round and self._fall_off:
            self._fall_off.fit(self._trial.dose)
        self._is_first_round = False
        if spare_organs:
            self._adaptive.spare_organs(self._trial)

    def conflicts(self, goal: Goal) -> list[str]:
        """Why a goal fails: its overlap with the targets, and the terms that oppose it."""
        lines = []
        for plain in self.goals[goal]:
            if plain.structure in self.patient.structures:
                lines += _overlaps(plain, self._roles, self.patient)
            lines += self._adaptive.describe_conflicts(plain, self._trial)
        return list(dict.fromkeys(lines))

    def _dvh_around(self, goal: Goal, target: Structure, dose: Volume) -> Dvh:
        """Of whole voxels, stretched to agree at the goal with the index that will be judged."""
        doses = dose.values[self._surroundings[goal.structure][self.patient.scanned]]
        voxel_cc = dose.grid.voxel_mm3 / 1000
        judged = Surroundings(target, dose, self.patient.outline)
        if goal.metric == "Dmax":
            factor = judged.max_beyond(D2CM_DISTANCE_MM) / doses.max()
            return Dvh.of_voxels(doses * (factor if factor > 0 else 1), voxel_cc)
        count = int(np.count_nonzero(doses >= goal.dose_gy))
        each_cc = judged.isodose_cc(goal.dose_gy) / max(count, 1)
        return Dvh.of_voxels(doses, each_cc if each_cc > 0 else voxel_cc)


def _surroundings(name: str, patient: PatientModel) -> Array:
    if name.startswith(ISODOSE):
        return patient.body
    half_voxel = patient.density.grid.spacing.mean() / 2  # Distances run between voxel centres.
    distance = patient.distance_mm(name.removeprefix(BEYOND))
    return np.asarray(patient.body & (distance > D2CM_DISTANCE_MM - half_voxel))


def dvhs_of(
    structures: Mapping[str, Structure], dose: Volume, body: Structure | None = None
) -> dict[str, Dvh]:
    return {name: sampled_dvh(structure, dose, body) for name, structure in structures.items()}


def _slab_dvhs(structures: Mapping[str, Structure], dose: Volume) -> dict[str, Dvh]:
    """Some planning systems stack contours as slabs, where ours slopes from one to the next."""
    dvhs = {}
    for name, structure in structures.items():
        points, volumes_mm3 = structure.sample(SAMPLING.slab_points, as_slabs=True)
        doses = dose.sample(points)
        covered = ~np.isnan(doses)
        dvhs[name] = Dvh.of_samples(doses[covered], volumes_mm3[covered] / 1000)
    return dvhs


def _overlaps(goal: Goal, roles: Roles, patient: PatientModel) -> list[str]:
    """How much of a goal's structure lies where the goal cannot be met."""
    mask = patient.mask(goal.structure)
    if goal.sense == ">=":
        places = {"outside the body": ~patient.body}
    else:
        places = {
            f"inside {name} ({dose_gy:g} Gy)": patient.mask(name)
            for name, dose_gy in roles.prescription_gy.items()
            if name != goal.structure and dose_gy >= REFERENCE_ISODOSE * goal.dose_gy
        }
    shares = {text: 100 * place[mask].mean() for text, place in places.items()}
    return [f"{share:.3g}% of it lies {text}" for text, share in shares.items() if share > 0]
