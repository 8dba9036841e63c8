"""How far OpenKBP's predictions move when the patients, or the library, are stored another way.

python -m Testing.benchmarks.prediction_forms
"""

import tempfile
from pathlib import Path

import numpy as np

from anatomyrt.io.cases.folder import read_case_folder
from Testing.benchmarks.harness import DATA
from Testing.planning.cohort import build, matched
from Testing.planning.forms import as_dicom, outlined, regridded

CASES, PATIENTS = 22, 6
METRICS = ("D99%", "D95%", "D1%", "Dmean", "D0.1cc")
FORMS = {
    "DICOM contours": lambda case, folder: as_dicom(case, folder / case.id),
    "0.98 mm pixels": lambda case, _: regridded(case, (0.98, 0.98, case.dose.grid.spacing[2])),
    "1.5 x 1.5 x 2 mm voxels": lambda case, _: regridded(case, (1.5, 1.5, 2)),
    "Marching-squares outlines": lambda case, _: outlined(case),
}


def first(part, count):
    folders = sorted((DATA / "openkbp" / part).iterdir())[:count]
    return [read_case_folder(folder, with_ct=False) for folder in folders]


def expected(library, patients):
    return {
        (patient.id, name, metric): band["expected"]
        for patient in patients
        for name, bands in matched(library, patient, METRICS).predictions.items()
        for metric, band in bands.items()
    }


def moved(before, after):
    pairs = np.array([(value, after.get(key)) for key, value in before.items()], float)
    changes, lost = np.abs(np.diff(pairs)), np.isnan(pairs).sum(axis=1) == 1
    return (
        f"mean {np.nanmean(changes):.2f} Gy, most {np.nanmax(changes):.2f} Gy, of "
        f"{np.isfinite(changes).sum()} values; {lost.sum()} are withheld in only one form"
    )


def main():
    cases, patients = first("library", CASES), first("validation", PATIENTS)
    with tempfile.TemporaryDirectory() as scratch:
        library = build(Path(scratch), cases, "head-and-neck")
        before = expected(library, patients)
        for name, form in FORMS.items():
            (folder := Path(scratch, name)).mkdir()
            after = expected(library, [form(patient, folder) for patient in patients])
            print(f"{name}, of the patients: {moved(before, after)}")
            altered = build(folder, [form(case, folder) for case in cases], "head-and-neck")
            print(f"{name}, of the library: {moved(before, expected(altered, patients))}")


if __name__ == "__main__":
    main()
