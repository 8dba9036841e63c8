"""How often `plan check` finds a region hotter than predicted: in plans as they are, and seeded.

A seed is a ball of extra dose with a soft edge, centred at a random point of an organ or of the
other tissue within 40 mm of the targets. It is found if a reported region reaches its core.

python -m Testing.benchmarks.hot_regions LIBRARY CASE...
"""

import sys
from collections import defaultdict

import numpy as np
from scipy import ndimage

from anatomyrt.geometry.grid import Volume
from anatomyrt.planning.prediction.hot_regions import hot_regions
from anatomyrt.workflows.planning.check import checked_plan
from anatomyrt.workflows.planning.options import CaseOptions

RADIUS_MM, EDGE_MM, NEAR_MM = 15, 5, 40
EXCESSES_GY = (5, 10, 15, 20)
SEEDS = 3


def seeded(plan, random):
    """Each seed's place and dose, and whether it is found."""
    predicted, case, match = plan.predicted, plan.case, plan.match
    grid, top_gy = predicted.dose.grid, max(match.prescription_gy.values())
    dose, centres = case.dose.resampled(grid).values, grid.centres()
    targets, organs = (
        np.any([case.structures[name].mask(grid) for name in names.values()], axis=0)
        for names in (match.roles().targets, match.roles().organs)
    )
    near = ndimage.distance_transform_edt(~targets, grid.spacing[::-1]) < NEAR_MM
    near &= predicted.region.values & (dose > 0)
    places = {"target": targets, "organ": organs & ~targets, "tissue": ~organs & ~targets}
    for place, mask in places.items():
        for centre in random.choice(centres[mask & near], SEEDS):
            distance = np.linalg.norm(centres - centre, axis=-1)
            ball = np.clip(0.5 + (RADIUS_MM - distance) / EDGE_MM, 0, 1)
            for gy in EXCESSES_GY:
                numbered = hot_regions(Volume(grid, dose + gy * ball), predicted, {}, top_gy)[1]
                yield place, gy, numbered.values[ball == 1].any()


def main(library, *cases):
    found, alarms = defaultdict(list), []
    for number, path in enumerate(cases):
        plan = checked_plan(library, path, CaseOptions())
        print(plan.result.case, plan.result.hotter_verdict, flush=True)
        if plan.predicted:
            alarms.append(len(plan.result.hotter))
            for place, gy, is_found in seeded(plan, np.random.default_rng(number)):
                found[place, gy].append(is_found)
    print(
        f"As they are, {np.count_nonzero(alarms)} of {len(alarms)} plans have {sum(alarms)} regions"
    )
    for (place, gy), each in found.items():
        print(f"{gy} Gy more in {place}: {sum(each)} of {len(each)} found")


if __name__ == "__main__":
    main(*sys.argv[1:])
