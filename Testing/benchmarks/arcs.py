"""A two-arc cervix plan and, with --large, one dose and gradient step beside PyDoseRT.

Times are the processor's. PyDoseRT needs PyTorch, so PYDOSERT_PYTHON names a Python of its own.

`python -m Testing.benchmarks.arcs MACHINE [PATIENT...]` plans OpenKBP's validation patients by both
techniques, from the head-and-neck protocol.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.engine.kernels import generic_beam
from anatomyrt.dose.engine.machines import built_in_machine
from anatomyrt.dose.engine.operator import PencilBeam
from anatomyrt.dose.optimisation.arc_apertures import ArcLayout
from anatomyrt.dose.optimisation.arc_sequencing import Sectors
from anatomyrt.dose.optimisation.arcs import TECHNIQUES, arcs_of
from anatomyrt.dose.optimisation.beamlets import open_beamlets
from anatomyrt.dose.optimisation.complexity import aperture_complexity, plan_seconds
from anatomyrt.dose.optimisation.sequencing import split_columns
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.io.cases import read_case
from anatomyrt.io.machine_file import read_machine
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.phantoms.pelvis import pelvis_case
from anatomyrt.planning.autoplan.delivery import COLUMNS_PER_BEAMLET
from anatomyrt.planning.autoplan.planner import make_plan
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.roles import assign_roles
from Testing.benchmarks.dose import UNSEEN_SEED
from Testing.benchmarks.harness import DATA, Timing, peak_memory_mb

MACHINE = built_in_machine("millennium-120")
SHAPE, SPACING_MM = (32, 64, 64), 4.0


def run(large):
    python = os.environ.get("PYDOSERT_PYTHON")
    return [cervix(), *([beside_pydosert(python)] if large and python else [])]


def cervix():
    case, protocol = pelvis_case(UNSEEN_SEED), read_protocol("cervix")
    roles = assign_roles(case, protocol)
    settings = PlannerSettings(machine=MACHINE, arcs=arcs_of("vmat"))
    start = time.process_time()
    plan = make_plan(case, roles, (), roles.objectives, settings)
    seconds, beams = time.process_time() - start, plan.control_points
    note = (
        f"{len(roles.goals) - len(plan.conflicts)} of {len(roles.goals)} goals; "
        f"{peak_memory_mb():.0f} MB; {sum(beam.mu[-1] for beam in beams):.0f} MU in "
        f"{plan_seconds(beams, MACHINE):.0f} s"
    )
    return Timing("Cervix: contours to two arcs", "Python", seconds, note=note)


def beside_pydosert(python):
    """One arc round a water cylinder. Both give the dose in every voxel of the grid."""
    grid = Grid.aligned(SHAPE, -SPACING_MM * (np.array(SHAPE[::-1]) - 1) / 2, SPACING_MM)
    points = grid.centres().reshape(-1, 3)
    density = (np.hypot(*points.T[:2]) < 120).reshape(SHAPE).astype("f4")
    layout = ArcLayout(arcs_of("vmat", 1))
    fields = [Field.aimed((0, 0, 0), angle) for angle in layout.gantry_deg]
    beamlets, usable = open_beamlets(fields, points[np.linalg.norm(points, axis=1) < 50], MACHINE)
    sectors = Sectors(layout, beamlets, usable)
    arc = sectors.sequenced(30.0 * sectors.usable, MACHINE, 1, 2)
    arc = replace(arc, grid=split_columns(beamlets, COLUMNS_PER_BEAMLET))

    start = time.process_time()
    operator = PencilBeam(generic_beam(), fields, Volume(grid, density), points).operator(arc.grid)
    traced = time.process_time()
    arc.gradient(operator.adjoint(2 * (operator.forward(arc.fluence()) - 1) / len(points)))
    seconds = time.process_time() - traced

    (beam,) = arc.control_points(np.zeros(3), np.zeros((1, 3)), 1)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            Path(folder) / "arc.npz",
            density=density,
            spacing_mm=SPACING_MM,
            leaves=((beam.leaves_mm[1:] + beam.leaves_mm[:-1]) / 2).swapaxes(1, 2),
            mu=np.diff(beam.mu),
            y_jaws=beam.jaws_mm[0, 2:],
            gantry_deg=layout.gantry_deg,
        )
        script = Path(__file__).parent / "peers" / "pydosert_step.py"
        theirs = json.loads(subprocess.check_output([python, script, folder]).splitlines()[-1])
    backend = min(theirs, key=theirs.get)
    note = (
        f"{len(fields)} fields, {len(points):,} voxels; ours traces once, in {traced - start:.1f} s"
    )
    return Timing(
        "Dose and gradient", "Python", seconds, f"PyDoseRT, {backend}", theirs[backend], note
    )


def openkbp(machine, *patients):
    protocol, folder = read_protocol("head-and-neck"), DATA / "openkbp" / "validation"
    for name in patients or sorted(ct.parent.name for ct in folder.glob("*/ct.nrrd")):
        case = read_case(folder / name, dose=False)
        roles = assign_roles(case, protocol)
        for technique in TECHNIQUES:
            settings = PlannerSettings(machine=read_machine(machine), arcs=arcs_of(technique))
            start = time.process_time()
            plan = make_plan(case, roles, protocol.beams, roles.objectives, settings)
            beams = plan.control_points
            mu = [beam.mu[-1] for beam in beams]
            area, edge = np.average(list(map(aperture_complexity, beams)), axis=0, weights=mu)
            goals = [goal for goal in roles.goals if goal.structure in plan.dvhs]
            failed = [
                f"{g.structure} {g}: {plan.dvhs[g.structure].metric(g.metric):.1f}"
                for g in plan.conflicts
            ]
            print(
                f"{name} {technique}: {len(goals) - len(failed)} of {len(goals)} goals,",
                f"{sum(mu):.0f} MU in {plan_seconds(beams, settings.linac):.0f} s,",
                f"{area:.0f} cm2, {edge:.2f}/mm, planned in {time.process_time() - start:.0f} s",
                failed,
                flush=True,
            )


if __name__ == "__main__":
    openkbp(*sys.argv[1:])
