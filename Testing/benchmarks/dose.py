"""Planning a cervix phantom and, with --large, the TG-119 C-shape beside pyRadPlan."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from anatomyrt.dose.dvh.goals import Goal, Objective
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.dicom.export import write_case_dicom
from anatomyrt.io.images import read_volume
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.phantoms.pelvis import pelvis_case
from anatomyrt.planning.autoplan.planner import make_plan
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.case import Case
from anatomyrt.planning.roles import Roles, assign_roles
from anatomyrt.workflows.planning.library import store_cases
from Testing.benchmarks.harness import PEER_PYTHON, ROOT, Timing, command, peer, timed

UNSEEN_SEED = 500
TARGET = "OuterTarget"


def run(large):
    with tempfile.TemporaryDirectory() as scratch:
        timings = []
        # First, because a child's peak memory starts from this process's.
        if large and PEER_PYTHON.exists():
            theirs = peer("pyradplan_tg119.py", scratch)
            timings += [beside_pyradplan(scratch, theirs), *c_shape(Path(scratch))]
        return timings + cervix(Path(scratch))


def cervix(folder):
    case, protocol = pelvis_case(UNSEEN_SEED), read_protocol("cervix")
    roles = assign_roles(case, protocol)
    seconds, plan = timed(
        lambda: make_plan(case, roles, protocol.beams, roles.objectives, PlannerSettings())
    )
    store_cases(folder / "library", [pelvis_case(seed) for seed in range(3)], "cervix")
    write_case_dicom(folder / "case", case)
    whole, result = command(
        "plan", "auto", folder / "library", folder / "case", "-o", folder / "plan"
    )
    met = len(roles.goals) - len(plan.conflicts), result["goals_passed"]
    notes = [f"{count} of {len(roles.goals)} goals" for count in met]
    return [
        Timing("Cervix: contours to sequenced plan", "Python", seconds, note=notes[0]),
        Timing("Cervix: DICOM to plan, DICOM and report", "command", whole, note=notes[1]),
    ]


def beside_pyradplan(folder, theirs):
    words = [sys.executable, "-m", "Testing.benchmarks.dose_tg119", str(folder)]
    ours = json.loads(subprocess.check_output(words, cwd=ROOT))
    objectives = ", ".join(f"{name} {value:.1f}" for name, value in ours["objective"].items())
    note = (
        f"{ours['memory_mb']:.0f} MB against {theirs['memory_mb']:.0f}; objective: {objectives}; "
        f"gamma {ours['gamma_3_percent']:.1f}% (3%/3 mm), {ours['gamma_2_percent']:.1f}% (2%/2 mm)"
    )
    return Timing(
        "TG-119: dose and fluence", "Python", ours["seconds"], "pyRadPlan", theirs["seconds"], note
    )


def c_shape(folder):
    """Sequenced plans on the generic beam, for TG-119's easier core goal and for its harder one."""
    masks = {name: read_volume(folder / f"{name}.nrrd") for name in (TARGET, "Core", "BODY")}
    grid, inside = masks["BODY"].grid, {name: mask.values > 0 for name, mask in masks.items()}
    inside["BODY"] = np.any(list(inside.values()), axis=0)
    structures = {name: Structure(name, Volume(grid, mask)) for name, mask in inside.items()}
    case = Case("TG-119", structures, ct=read_volume(folder / "ct.nrrd"), position="HFS")
    limits = [(TARGET, "D95%", ">=", 50), (TARGET, "D10%", "<=", 55), ("Core", "D10%", "<=", 25)]
    goals = tuple(Goal(*limit, hard=True) for limit in limits)
    beams, uniform = read_protocol("cervix").beams, [Objective(TARGET, "Duniform", "=", 52, 20)]
    for extra in ((), (Goal("Core", "D10%", "<=", 10),)):
        roles = Roles(
            {"PTV": TARGET}, {"Core": "Core"}, {TARGET: 50}, 25, "BODY", goals=goals + extra
        )
        seconds, plan = timed(
            lambda roles=roles: make_plan(case, roles, beams, uniform, PlannerSettings())
        )
        note = ", ".join(f"{n} {m} {plan.dvhs[n].metric(m):.1f} Gy" for n, m, *_ in limits)
        yield Timing(f"TG-119: plan, core {roles.goals[-1]}", "Python", seconds, note=note)
