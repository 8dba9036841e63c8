"""The dose engine on a GPU beside the CPU. Times include every transfer to and from the GPU."""

from functools import partial

import numpy as np

from anatomyrt.arrays import CPU
from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.engine.kernels import generic_beam
from anatomyrt.dose.engine.machines import generic_machine
from anatomyrt.dose.optimisation.beamlets import open_beamlets
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.phantoms.pelvis import pelvis_case
from anatomyrt.planning.autoplan.planner import make_plan
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.roles import assign_roles
from Testing.benchmarks.devices import CPU_PEER, needs_gpu, typical
from Testing.benchmarks.harness import Timing, timed
from Testing.dose.pencil_reference import FinePencilBeam

GANTRY_DEG = (180, 140, 90, 30, 330, 275, 220)
SAMPLED_POINTS = 70_000
UNSEEN_SEEDS = (500, 501, 502)


@needs_gpu
def run(large, gpu):
    for name, step in compare(gpu).items():
        note = f"{step['points']:,} points; within {step['difference']:.1g} of the maximum"
        yield Timing(name, "Python", step["device_seconds"], CPU_PEER, step["cpu_seconds"], note)
    for seed in UNSEEN_SEEDS if large else UNSEEN_SEEDS[:1]:
        yield _whole_plan(pelvis_case(seed), gpu)


def _whole_plan(case, gpu):
    protocol = read_protocol("cervix")
    roles = assign_roles(case, protocol)
    plan = partial(make_plan, case, roles, protocol.beams, roles.objectives)
    cpu_seconds, theirs = timed(partial(plan, PlannerSettings()))
    seconds, ours = typical(partial(plan, PlannerSettings(device=gpu)), 1)
    met = [len(roles.goals) - len(each.conflicts) for each in (ours, theirs)]
    apart = max(abs(dvh.mean_gy - theirs.dvhs[name].mean_gy) for name, dvh in ours.dvhs.items())
    note = f"{met[0]} and {met[1]} of {len(roles.goals)} goals; mean doses within {apart:.2f} Gy"
    return Timing(f"Plan {case.id}", "Python", seconds, CPU_PEER, cpu_seconds, note)


def compare(device, spacing_mm=2.5, repeats=9):
    """Seconds on each device, and their largest difference, for a pelvis-sized cylinder."""
    random, model = np.random.default_rng(0), generic_beam()
    grid = Grid.covering((-190, -130, -150), (190, 130, 150), spacing_mm)
    centres = grid.centres()
    body = np.hypot(centres[..., 0] / 180, centres[..., 1] / 120) < 1
    density = Volume(grid, body * random.uniform(0.9, 1.1, grid.shape).astype("f4"))
    points = centres[body]
    fields = [Field.aimed((0, 0, 0), angle) for angle in GANTRY_DEG]
    lattice, usable = open_beamlets(
        fields, points[(abs(points) < (75, 55, 95)).all(axis=1)], generic_machine(model)
    )
    fluence = (usable * random.uniform(500, 1500, usable.shape)).astype("f4")
    slopes = random.normal(size=len(points)).astype("f4")
    sample = np.sort(random.permutation(len(points))[:SAMPLED_POINTS])

    def measure(device):
        def trace():
            return FinePencilBeam(model, fields, density, points, device)

        engine = trace()
        every, some = engine.operator(lattice), engine.operator(lattice, sample)
        steps = {
            "Trace and dose": lambda: trace().dose(lattice, fluence),
            "Forward, every voxel": lambda: every.forward(fluence),
            "Adjoint, every voxel": lambda: every.adjoint(slopes),
            "Forward, a plan's sample": lambda: some.forward(fluence),
            "Adjoint, a plan's sample": lambda: some.adjoint(slopes[: len(sample)]),
        }
        return {name: typical(step, repeats) for name, step in steps.items()}

    ours, theirs = measure(CPU), measure(device)
    return {
        name: {
            "points": len(sample if "sample" in name else points),
            "cpu_seconds": seconds,
            "device_seconds": theirs[name][0],
            "difference": float(abs(theirs[name][1] - values).max() / abs(values).max()),
        }
        for name, (seconds, values) in ours.items()
    }
