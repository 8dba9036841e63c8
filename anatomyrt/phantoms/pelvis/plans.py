"""Pelvis phantoms with optimised plans. The first few plans ship as their segments."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.kernels import generic_beam
from anatomyrt.dose.engine.operator import FluenceGrid
from anatomyrt.dose.optimisation.arcs import Arc
from anatomyrt.dose.optimisation.sequencing import Segments
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.phantoms.pelvis import pelvis_case
from anatomyrt.planning.autoplan.delivery import BeamSetup
from anatomyrt.planning.autoplan.patient import model_patient
from anatomyrt.planning.autoplan.planner import AutoPlan, make_plan
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.case import Case
from anatomyrt.planning.roles import assign_roles

PROTOCOL = "cervix"
SHIPPED_FILE = resources.files("anatomyrt") / "data" / "pelvis_fluences.npz"
SHIPPED_CASES = 30
PLANNED_NOTE = "The dose was planned by this optimiser, from the protocol's objectives."
TIP_STEP_MM = 0.1  # Leaf positions are stored as multiples of this.


def planned_pelvis_case(seed: int) -> Case:
    """A phantom with the dose of its template plan: shipped, or else optimised now."""
    case, protocol = pelvis_case(seed), read_protocol(PROTOCOL)
    if seed >= SHIPPED_CASES:
        return with_template_plan(case)
    roles = assign_roles(case, protocol)
    patient = model_patient(case, roles, list(roles.targets.values()))
    setup = BeamSetup(patient, protocol.beams, PlannerSettings())
    dose = setup.dose(_shipped_segments(seed))
    return replace(case, dose=dose, beams=setup.beams, notes=(PLANNED_NOTE,))


def with_template_plan(case: Case, arcs: tuple[Arc, ...] = ()) -> Case:
    plan = template_plan(case, arcs)
    technique = "VMAT" if arcs else "IMRT"
    return replace(
        case, dose=plan.dose, beams=plan.beams, technique=technique, notes=(PLANNED_NOTE,)
    )


def template_plan(case: Case, arcs: tuple[Arc, ...] = ()) -> AutoPlan:
    """A plan by the protocol's objectives, with no further sparing of organs."""
    protocol = read_protocol(PROTOCOL)
    roles = assign_roles(case, protocol)
    settings = PlannerSettings(spare_organs=False, arcs=arcs)
    return make_plan(case, roles, protocol.beams, roles.objectives, settings)


def write_fluences(path: Path, plans: Sequence[Segments]) -> None:
    """The segments of phantoms 0, 1, 2 and so on."""
    arrays: dict[str, Array] = {}
    for seed, segments in enumerate(plans):
        tips = np.round(np.stack([segments.left_mm, segments.right_mm]) / TIP_STEP_MM)
        arrays |= {
            f"{seed}/tips": tips.astype(np.int16),
            f"{seed}/mu": segments.mu.astype(np.float32),
            f"{seed}/jaws": segments.jaws_mm,
            f"{seed}/x": segments.grid.x_edges,
            f"{seed}/y": segments.grid.y_edges,
        }
    with path.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, **arrays)


def _shipped_segments(seed: int) -> Segments:
    with SHIPPED_FILE.open("rb") as stream, np.load(stream) as stored:
        tips, mu, jaws, x, y = (stored[f"{seed}/{n}"] for n in ("tips", "mu", "jaws", "x", "y"))
    left, right = tips * TIP_STEP_MM
    return Segments(FluenceGrid(x, y), left, right, mu, jaws, generic_beam().leaf_transmission)


def is_shipped(file: Path) -> bool:
    return file.read_bytes() == SHIPPED_FILE.read_bytes()
