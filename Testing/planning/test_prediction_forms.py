"""One patient gets one answer, however she and the library are stored."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.geometry.grid import Grid
from anatomyrt.io.cases.folder import read_case_folder
from anatomyrt.io.library import Library
from anatomyrt.io.storage.packing import pack
from anatomyrt.planning.prediction import model as prediction
from anatomyrt.planning.prediction import network as prediction_network
from anatomyrt.planning.prediction.labels import library_dvh
from anatomyrt.workflows.planning import dose_model
from Testing.planning.cohort import build, matched, moved, patient, with_structures
from Testing.planning.forms import as_dicom, drawn_further, outlined, regridded

METRICS = ("D99%", "D95%", "D1%", "Dmean", "D0.1cc", "D1cc")


def random_grid(case, random):
    return regridded(case, random.uniform(0.5, 1.1, 3), random.uniform(0, 1, 3))


def reordered(case, random):
    structures = dict(reversed(case.structures.items()))
    return moved(replace(case, structures=structures), random.uniform(-300, 300, 3))


FORMS = {
    "dicom": lambda case, random, folder: as_dicom(case, folder / case.id),
    "outlined": lambda case, random, folder: outlined(case),
    "regridded": lambda case, random, folder: random_grid(case, random),
    "moved and reordered": lambda case, random, folder: reordered(case, random),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("masks"), map(patient, range(20)))


def doses(result, keys=("expected", "low", "high")):
    return {
        (name, metric, key): band[key]
        for name, bands in result["predictions"].items()
        for metric, band in bands.items()
        for key in keys
        if not metric.startswith("V") and band[key] is not None
    }


def column(result, table, key, value):
    return {row[key]: row[value] for row in result[table] if row[value] is not None}


@pytest.mark.parametrize(("seed", "form"), list(enumerate(FORMS, 100)))
def test_a_patient_in_any_form_gets_the_same_answer(library, tmp_path, seed, form):
    other = FORMS[form](patient(seed), np.random.default_rng(seed), tmp_path)
    first, second = (matched(library, case, METRICS) for case in (patient(seed), other))
    assert first["adequate"] and second["adequate"]
    assert doses(second) == pytest.approx(doses(first), abs=1)
    for same, within in ((("ranking", "case", "dice"), 0.03), (("objectives", "key", "forced"), 1)):
        assert column(second, *same) == pytest.approx(column(first, *same), abs=within)
    if form in ("dicom", "moved and reordered"):  # The others alter her, which may swap a near tie.
        assert doses(second, ["paper"]) == pytest.approx(doses(first, ["paper"]), abs=0.01)


@pytest.mark.parametrize("organ", ["SpinalCord", "Rectum"])
def test_drawing_an_organ_further_changes_only_its_own_relative_volumes(library, organ):
    case = drawn_further(patient(104), organ, 10)
    longer = drawn_further(case, organ, 120)
    first, second = (doses(matched(library, each, METRICS)) for each in (case, longer))
    kept = [key for key in first if key[0] != organ or key[1].endswith("cc")]
    assert [second[key] for key in kept] == pytest.approx([first[key] for key in kept], abs=1)
    assert second[organ, "Dmean", "expected"] < first[organ, "Dmean", "expected"]


def test_a_library_of_mixed_forms_gives_the_same_answer(library, tmp_path):
    random, forms = np.random.default_rng(0), list(FORMS.values())
    cases = [forms[seed % len(forms)](patient(seed), random, tmp_path) for seed in range(20)]
    mixed = build(tmp_path, cases)
    for seed in (105, 106):
        first, second = (matched(each, patient(seed), METRICS) for each in (library, mixed))
        assert doses(second) == pytest.approx(doses(first), abs=1)


def test_a_clinical_patient_is_predicted_alike_as_dicom(real_data, tmp_path):
    folders = sorted((real_data / "openkbp" / "library").iterdir())[:22]
    library = build(
        tmp_path, [read_case_folder(f, with_ct=False) for f in folders], "head-and-neck"
    )
    case = read_case_folder(real_data / "openkbp" / "validation" / "pt_201", with_ct=False)
    first, second = (matched(library, each) for each in (case, as_dicom(case, tmp_path / "dicom")))
    assert doses(second) == pytest.approx(doses(first), abs=1)
    assert doses(second, ["paper"]) == pytest.approx(doses(first, ["paper"]), abs=0.1)
    dice = [column(each, "ranking", "case", "dice") for each in (first, second)]
    assert dice[1] == pytest.approx(dice[0], abs=0.001)
    assert 63 < second["predictions"]["PTV70"]["D99%"]["expected"] < 70


def test_a_library_reads_a_mask_and_its_contours_alike(tmp_path):
    case = patient(0)
    step = np.where(case.structures["PTV"].shape.values, case.dose.values, 0)
    dose = replace(case.dose, values=step)
    counted = compute_dvh(case.structures["PTV"], dose).compact().doses_gy
    for form in (case, as_dicom(case, tmp_path), outlined(case), regridded(case, 0.7)):
        assert library_dvh(form.structures["PTV"], dose).compact().doses_gy == pytest.approx(
            counted
        )


def test_a_mask_and_its_contours_fill_any_grid_alike(tmp_path):
    mask, contours = (c.structures["PTV"] for c in (patient(0), as_dicom(patient(0), tmp_path)))
    grid = Grid.covering(*mask.bounds, (2.3, 3.7, 1.9)).window(
        (slice(None), slice(2, -2), slice(9))
    )
    assert contours.occupancy(grid, fine=True) == pytest.approx(mask.occupancy(grid), abs=0.002)


def test_a_library_dvh_of_a_small_or_uncovered_structure():
    case = patient(0)
    cord = outlined(case).structures["SpinalCord"].shifted((0.7, 0.7, 0.7))
    assert library_dvh(cord, case.dose).mean_gy == compute_dvh(cord, case.dose).mean_gy
    half = case.dose.window((slice(17), slice(None), slice(None)))
    ours, exact = (dvh(case.structures["PTV"], half) for dvh in (library_dvh, compute_dvh))
    assert ours.uncovered_cc == pytest.approx(exact.uncovered_cc, rel=0.01)
    assert library_dvh(cord.shifted((0, 0, -500)), case.dose).covered_cc == 0


def test_caches_of_the_first_features_are_not_read(library, tmp_path, monkeypatch):
    monkeypatch.setattr(prediction, "QUICK", prediction.QUICK._replace(steps=10))
    old = tmp_path / "old.library"
    old.write_bytes(library.read_bytes())
    with Library.open(old) as opened:
        kind = dose_model.description_cache(opened.protocol)
    with closing(sqlite3.connect(old)) as file, file:
        rename = "UPDATE caches SET kind = ?, data = ? WHERE kind LIKE ?"
        file.execute(rename, (f"description-1-{kind[-8:]}", pack({"old": 1}), "description-%"))
        file.execute(rename, ("model-6", pack({"old": 1}), "model-%"))
    assert set(matched(old, patient(100))["methods"].values()) == {"model"}


def test_an_absurd_prediction_is_withheld_and_sets_no_objective(library, monkeypatch):
    predict = prediction_network.predict
    monkeypatch.setattr(prediction_network, "predict", lambda *given: predict(*given) / 2)
    monkeypatch.setattr(
        "anatomyrt.planning.prediction.model._is_top", lambda each: np.zeros(len(each.roles), bool)
    )
    result = matched(library, patient(100))
    assert not result["adequate"]
    assert "of PTV lies far outside the library's" in result["verdict"]
    assert set(result["withheld"]) == set(result["predictions"])
    assert doses(result) == {} and result["bands"] == {}
    assert {row["source"] for row in result["objectives"]} == {"protocol"}


def test_an_organ_unlike_any_in_the_library_is_withheld_alone(library):
    case = patient(100)
    result = matched(
        library, with_structures(case, case.structures["SpinalCord"].shifted((0, -40, -10)))
    )
    assert list(result["withheld"]) == ["SpinalCord"]
    assert not result["adequate"]
    assert result["predictions"]["PTV"]["D95%"]["expected"] == pytest.approx(51, abs=1)
