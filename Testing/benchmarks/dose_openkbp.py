"""Automatic plans for OpenKBP's validation patients with a CT, beside their reference plans.

Our goals are read over each structure's whole volume, and again from the DICOM export. Dose
outside the targets and conformity are read at the reference's own voxels, where it has a dose.

python -m Testing.benchmarks.dose_openkbp SOURCE OUTPUT [PATIENT...]
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import ndimage

from anatomyrt.io.cases import read_case
from anatomyrt.io.images import read_volume
from anatomyrt.workflows.planning.auto import PlanOutputs, plan_case
from anatomyrt.workflows.planning.check import check_plan
from Testing.benchmarks.harness import DATA


def spill(case, prescription_gy, dose):
    grid, dosed = case.dose.grid, case.dose.values > 0
    values, voxel_cc = dose.resampled(grid, outside=0).values * dosed, grid.voxel_mm3 / 1000
    masks = {name: case.structures[name].mask(grid) for name in prescription_gy}
    levels = np.max([masks[name] * gy for name, gy in prescription_gy.items()], axis=0)
    distance = ndimage.distance_transform_edt(levels == 0, grid.spacing[::-1])
    outside, top, low = values[dosed & (levels == 0)], levels.max(), min(prescription_gy.values())

    def paddick(gy):
        target, isodose = levels >= gy, values >= 0.95 * gy
        return (target & isodose).sum() ** 2 / target.sum() / isodose.sum()

    return {
        "cc outside at the highest level": (outside >= top).sum() * voxel_cc,
        "cc outside at the lowest level": (outside >= low).sum() * voxel_cc,
        "mean Gy outside": outside.mean(),
        "most Gy 20 mm away": values[distance >= 20].max(),
        "Paddick, highest level": paddick(top),
        "Paddick, lowest level": paddick(low),
    }


def main(source, output, *patients):
    counts, hottest, gap, spills = Counter(), 0, 0, []
    for ct in sorted((DATA / "openkbp" / "validation").glob("*/ct.nrrd")):
        if patients and ct.parent.name not in patients:
            continue
        folder = Path(output, ct.parent.name)
        result = plan_case(source, ct.parent, folder, outputs=PlanOutputs(report=False))
        checked = check_plan(source, folder / "dicom")
        for goal, again in zip(result["goals"], checked["goals"], strict=True):
            counts["verdicts that the export changes"] += goal["verdict"] != again["verdict"]
            if goal["passed"] is None:
                continue
            gap = max(gap, abs(goal["achieved"] - again["achieved"]))
            if goal["metric"] == "D1%":
                hottest = max(hottest, goal["achieved"])
                continue
            kind = "target" if goal["structure"] in result["prescription_gy"] else "organ"
            counts[f"{kind} goals"] += 1
            counts[f"{kind} goals, ours"] += bool(goal["passed"])
            counts[f"{kind} goals, reference"] += goal["clinical_passed"] is not False
        case = read_case(ct.parent, ct=False)
        doses = read_volume(folder / "dose.nrrd"), case.dose
        spills.append([spill(case, result.prescription_gy, dose) for dose in doses])
        failed = [goal["structure"] for goal in result["goals"] if goal["passed"] is False]
        print(result["case"], f"{result['seconds']['plan']:.0f} s, {result['mu']:.0f} MU", failed)
    print(dict(counts), f"highest PTV70 D1% {hottest:.1f} Gy, export within {gap:.3f} Gy")
    for key in spills[0][0]:
        ours, theirs = np.transpose([[plan[key] for plan in pair] for pair in spills])
        print(
            f"{key}: mean {ours.mean():.2f}, reference {theirs.mean():.2f}; "
            f"ours is higher in {(ours > theirs).sum()} of {len(ours)}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
