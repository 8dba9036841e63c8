"""From contours and objectives to a deliverable plan.

Steps 4 and 5 of the anatomy-match paper's process (Methods, Figure 2), with our own optimiser.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from anatomyrt.dose.dvh.goals import Goal, Objective
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.planning.autoplan.beams import choose_arcs, choose_beams
from anatomyrt.planning.autoplan.delivery import Delivery, deliver
from anatomyrt.planning.autoplan.density import require_lung_density
from anatomyrt.planning.autoplan.hot_spots import HotSpot, find_hot_spots
from anatomyrt.planning.autoplan.patient import model_patient
from anatomyrt.planning.autoplan.problem import DvhCallback, PlanningProblem, dvhs_of
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.autoplan.shaping import PlanTerms, shape_plan
from anatomyrt.planning.case import Beam, Case
from anatomyrt.planning.roles import Roles
from anatomyrt.progress import Progress, silent


@dataclass(frozen=True, eq=False, kw_only=True)
class AutoPlan(Delivery):
    position: str
    dvhs: dict[str, Dvh]
    conflicts: dict[Goal, list[str]]
    """For each goal that fails."""
    highest_gy: float
    """In the body."""
    hot_spots: list[HotSpot]
    terms: PlanTerms
    assumptions: tuple[str, ...]
    settings: PlannerSettings


def make_plan(
    case: Case,
    roles: Roles,
    beams: Sequence[Beam],
    objectives: Sequence[Objective],
    settings: PlannerSettings,
    progress: Progress = silent,
    on_round: DvhCallback = lambda dvhs: None,
    beams_side: str = "",
    reference: Volume | None = None,
) -> AutoPlan:
    """With no `beams`, they are chosen. `case.dose` is never read. `reference` is mimicked."""
    settings.require_deliverable(beams)
    progress(0, "Modelling the patient")
    names = _checked_names(case, roles, objectives)
    patient = model_patient(case, roles, names, settings.ct_curve, settings.spacing_mm)
    require_lung_density(case, patient.density.grid, patient.is_beside_targets)
    beams, notes = ((), ()) if settings.arcs else choose_beams(patient, beams, beams_side)
    if settings.arcs and not settings.has_stated_arcs:
        arcs, notes = choose_arcs(patient, settings.arcs)
        settings = replace(settings, arcs=arcs)
    structures = {name: case.structures[name] for name in names}
    shaping = replace(shape_plan(patient, roles, objectives, case.structures), reference=reference)
    problem = PlanningProblem(patient, roles, shaping, settings.spare_organs, on_round)
    delivery = deliver(problem, beams, settings, progress)
    dose = delivery.dose
    dvhs = dvhs_of(structures, dose, patient.outline)
    on_round(dvhs)
    failed = [g for g in problem.goals if not g.is_met(dvhs[g.structure].metric(g.metric))]
    return AutoPlan(
        **vars(delivery),
        position=patient.position,
        dvhs=dvhs,
        conflicts={goal: problem.conflicts(goal) for goal in failed},
        highest_gy=float(dose.values[patient.body[patient.scanned]].max()),
        hot_spots=find_hot_spots(dose, patient, roles.top_dose_gy, shaping.ceiling_gy),
        terms=replace(shaping.terms(patient), fall_off=problem.fall_off),
        assumptions=(*patient.assumptions, *notes),
        settings=settings,
    )


def plan_terms(case: Case, roles: Roles, objectives: Sequence[Objective]) -> PlanTerms:
    """All that `make_plan` starts from, without planning."""
    patient = model_patient(case, roles, _checked_names(case, roles, objectives))
    return shape_plan(patient, roles, objectives, case.structures).terms(patient)


def _checked_names(case: Case, roles: Roles, objectives: Sequence[Objective]) -> list[str]:
    """The targets and organs to plan with."""
    names = list(dict.fromkeys([*roles.names.values(), *(o.structure for o in objectives)]))
    for name in names:
        if name not in case.structures or case.structures[name].volume_cc <= 0:
            raise InputError(f"An objective names {name}, which this case lacks: match it again.")
    for name in roles.prescription_gy:
        if not any(c.structure == name and c.sense != "<=" for c in (*objectives, *roles.goals)):
            raise InputError(f"Nothing asks for dose in {name}: give it a minimum or uniform dose.")
    return names
