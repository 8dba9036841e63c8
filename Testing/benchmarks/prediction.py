"""The dose model's speed and accuracy: on phantoms, or with `large` on OpenKBP.

`python -m Testing.benchmarks.prediction FOLDER 20 50 100 196` scores libraries of those sizes on
OpenKBP's validation patients, and keeps them in FOLDER. Times are processor seconds.
"""

import argparse
import shutil
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

from anatomyrt.io.cases.folder import read_case_folder
from anatomyrt.io.library import Library
from anatomyrt.phantoms.pelvis import pelvis_case
from anatomyrt.planning.prediction.model import stable_sample
from anatomyrt.planning.review.expected_dose import dose_withheld, predicted_dose
from anatomyrt.workflows.planning.dose_volume import forecast_dose
from anatomyrt.workflows.planning.library import add_cases, store_cases
from anatomyrt.workflows.planning.matcher import Matcher
from Testing.benchmarks.harness import DATA, Timing, timed

processor_timed = partial(timed, clock=time.process_time)


def challenge_metrics(case, name, dose):
    """As OpenKBP defines them, from a dose on the grid of the case's own."""
    values = dose[case.structures[name].mask(case.dose.grid)]
    if name in case.prescription_gy:
        return {f"D{p}%": np.percentile(values, 100 - p) for p in (99, 95, 1)}
    hottest = max(1, round(100 / case.dose.grid.voxel_mm3)) / len(values)
    return {"Dmean": values.mean(), "D0.1cc": np.percentile(values, max(100 - 100 * hottest, 0))}


def scores(path, patients, hide_body=False, volumes=True):
    """The median seconds for a patient, and the scores in words."""
    rows, voxels, seconds, covered, withheld = [], [], [], [], 0
    with Library.open(path) as library:
        matcher = Matcher(library)
        for case in patients:
            drawn = {n: s for n, s in case.structures.items() if n != "Body" or not hide_body}
            patient, start = (
                replace(case, structures=drawn, dose=None, ct=None),
                time.process_time(),
            )
            match, grid = matcher.match(patient), case.dose.grid
            withheld += bool(dose_withheld(match))
            dose = None
            if volumes and not dose_withheld(match):
                predicted = predicted_dose(forecast_dose(library, patient, match), match)
                dose, margin = (
                    image.resampled(grid, 0).values
                    for image in (predicted.dose, predicted.uncertainty)
                )
                errors, body = np.abs(dose - case.dose.values), case.structures["Body"].mask(grid)
                hot = body & (dose > 0.2 * max(case.prescription_gy.values()))
                held = errors <= margin
                voxels.append(
                    [a.mean() for a in (errors[body], held[body], held[hot], margin[body])]
                )
            seconds.append(time.process_time() - start)
            first = len(rows)
            for name, bands in match.predictions.items():
                read = {} if dose is None else challenge_metrics(case, name, dose)
                for metric, true in challenge_metrics(case, name, case.dose.values).items():
                    band = [bands[metric][key] for key in ("expected", "low", "high", "paper")]
                    rows.append([true, *band, read.get(metric), name not in case.prescription_gy])
            true, expected, low, high = np.array(rows[first:], float).T[:4]
            covered.append(np.mean(((low <= true) & (true <= high))[np.isfinite(expected)]))
    true, expected, low, high, paper, read, organ = np.array(rows, float).T
    known = np.isfinite(expected)
    note = (
        f"DVH score {np.nanmean(np.abs(expected - true)):.3f} Gy "
        f"(the paper's rule {np.nanmean(np.abs(paper - true)):.2f}); "
        f"{np.mean(((low <= true) & (true <= high))[known]):.1%} in the band "
        f"(standard error over patients {stats.sem(covered, nan_policy='omit'):.1%}); "
        f"{np.mean((expected < true - 5)[known & (organ > 0)]):.1%} of organ values over 5 Gy too "
        f"low; {withheld} of {len(patients)} patients have no 3D dose"
    )
    if voxels:
        error, held, held_hot, margin = np.mean(voxels, axis=0)
        apart = np.abs(read - expected)
        note += (
            f". Dose score {error:.3f} Gy; {held:.1%} of voxels within their uncertainty (mean "
            f"{margin:.2f} Gy), and {held_hot:.1%} of those above 20% of the prescription. The "
            f"volume's own DVH score is {np.nanmean(np.abs(read - true)):.3f} Gy; its values are a "
            f"mean {np.nanmean(apart):.2f} Gy from those reported, and 95% are within "
            f"{np.nanquantile(apart, 0.95):.2f} Gy"
        )
    return float(np.median(seconds)), note


def outlined(folder, part):
    """Copies of OpenKBP's case folders, each with its outline as Body."""
    for source in sorted((DATA / "openkbp" / part).iterdir()):
        if not (copy := folder / part / source.name).exists():
            copy.mkdir(parents=True)
            for file in source.iterdir():
                shutil.copyfile(file, copy / file.name)
            shutil.copyfile(DATA / "openkbp-outlines" / f"{source.name}.nrrd", copy / "Body.nrrd")
    return sorted((folder / part).iterdir())


def on_openkbp(folder, size):
    stored = {each.name: each for each in outlined(folder, "library")}
    path, chosen = folder / f"{size}.library", [stored[c] for c in stable_sample(stored, size)]
    seconds = processor_timed(partial(add_cases, path, chosen, "head-and-neck", workers=1))[0]
    yield Timing(f"Import and learn from {size} OpenKBP cases", "Python", seconds)
    patients = [read_case_folder(each, with_ct=False) for each in outlined(folder, "validation")]
    seconds, note = scores(path, patients)
    yield Timing(f"Match and predict a patient's dose, from {size}", "Python", seconds, note=note)
    if size == len(stored):
        seconds, note = scores(path, patients, hide_body=True, volumes=False)
        yield Timing("Match a patient with no body outline", "Python", seconds, note=note)


def run(large):
    with tempfile.TemporaryDirectory() as scratch:
        if large:
            return list(on_openkbp(Path(scratch), 196))
        path, cases = Path(scratch) / "cases.library", [pelvis_case(s, False) for s in range(24)]
        learning = processor_timed(partial(store_cases, path, cases, "cervix"))[0]
        seconds, note = scores(path, [pelvis_case(seed, False) for seed in range(100, 105)])
        return [
            Timing("Import and learn from 24 synthetic cases", "Python", learning),
            Timing("Match and predict a synthetic patient's dose", "Python", seconds, note=note),
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sizes", type=int, nargs="+")
    arguments = parser.parse_args()
    for each in arguments.sizes:
        for row in on_openkbp(arguments.folder, each):
            print(f"{row.feature}: {row.seconds:.1f} s. {row.note}", flush=True)
