"""The TG-119 C-shape with pyRadPlan's own objectives, beamlets and beam, in its own process."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from scipy import ndimage, sparse

from anatomyrt.dose.dvh.gamma import gamma_index
from anatomyrt.dose.dvh.goals import Objective
from anatomyrt.dose.engine.commissioning import fit_beam
from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.engine.operator import FluenceGrid
from anatomyrt.dose.optimisation.beamlets import Beamlets
from anatomyrt.dose.optimisation.objectives import Region, Sample, Term
from anatomyrt.dose.optimisation.solver import Solver
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.beam_files import read_commissioning
from anatomyrt.io.images import read_volume
from anatomyrt.planning.autoplan.density import relative_density
from Testing.benchmarks.harness import peak_memory_mb
from Testing.dose.penalties import total_penalty
from Testing.dose.pencil_reference import FinePencilBeam

OBJECTIVES = (
    Objective("OuterTarget", "Duniform", "=", 50, 1000),
    Objective("Core", "Dmax", "<=", 25, 300),
    Objective("BODY", "Dmax", "<=", 30, 100),
)
ITERATIONS = 400


def compare(folder):
    peer = np.load(folder / "plan.npz")
    model = fit_beam(read_commissioning(folder, float(peer["reference_gy"])), "pyRadPlan generic")
    ct = read_volume(folder / "ct.nrrd")
    masks = {o.structure: read_volume(folder / f"{o.structure}.nrrd") for o in OBJECTIVES}
    grid = masks["BODY"].grid
    # pyRadPlan's rays lie on multiples of 5 mm: its x is ours, and its z is our y.
    field, x, _, y = (peer["rays"] / [1, 5, 5, 5]).round().astype(int).T
    beamlets = (field, y - y.min(), x - x.min())
    lattice = FluenceGrid(*(5 * (np.arange(v.min(), v.max() + 2) - 0.5) for v in (x, y)))
    usable = np.zeros((field.max() + 1, len(lattice.y), len(lattice.x)), bool)
    usable[beamlets] = True

    start, cpu_start = time.perf_counter(), time.process_time()
    body = np.any([mask.values for mask in masks.values()], axis=0)
    inside = {name: mask.values[body] > 0 for name, mask in masks.items()}
    density = Volume(ct.grid, relative_density(ct.values))
    fields = [Field.aimed(peer["isocentre"], angle) for angle in peer["gantry_deg"]]
    engine = FinePencilBeam(model, fields, density, grid.centres(body))
    near = ndimage.maximum_filter(masks["OuterTarget"].values > 0, 7)[body]
    in_plane = masks["OuterTarget"].values.any(axis=(1, 2))[np.nonzero(body)[0]]
    quotas = [(inside["OuterTarget"], 8000), (inside["Core"], 2000), (near, 20000)]
    quotas += [(in_plane, 40000), (inside["BODY"], 3000)]
    sample = Sample.thinned(np.argwhere(body), grid.voxel_mm3 / 1000, quotas)
    terms = [Term.of(o, sample.region(inside[o.structure])) for o in OBJECTIVES]
    operator = engine.operator(lattice, sample.chosen)
    level = 50 / operator.forward(usable)[terms[0].region.places].mean()
    fluence = (
        Solver(terms).minimise(operator, Beamlets.uniform(usable, level), ITERATIONS).fluence()
    )
    dose = engine.dose(lattice, fluence)
    result = {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time() - cpu_start,
        "memory_mb": peak_memory_mb(),
    }

    whole = {name: Region(np.flatnonzero(m), np.ones(m.sum())) for name, m in inside.items()}
    exact = [Term.of(o, whole[o.structure]) for o in OBJECTIVES]
    influence = sparse.load_npz(folder / "influence.npz")
    their_fluence = np.zeros(usable.shape)
    their_fluence[beamlets] = peer["fluence"]
    their_dose = (influence @ peer["fluence"].astype(np.float32)).reshape(grid.shape)
    recomputed = np.zeros(grid.shape)
    recomputed[body] = engine.dose(lattice, their_fluence)
    doses = {
        "ours": dose,
        "peer": their_dose[body],
        "ours_by_peer_engine": (influence @ fluence[beamlets])[body.ravel()],
        "peer_by_our_engine": recomputed[body],
    }
    result["objective"] = {name: total_penalty(exact, d)[0] for name, d in doses.items()}
    judged = body & (their_dose > 0.1 * their_dose.max())
    for percent in (3, 2):
        doses = their_dose[judged], Volume(grid, recomputed)
        gamma = gamma_index(grid.centres(judged), *doses, their_dose.max() * percent / 100, percent)
        result[f"gamma_{percent}_percent"] = 100 * float((gamma <= 1).mean())
    return result


if __name__ == "__main__":
    print(json.dumps(compare(Path(sys.argv[1]))))
