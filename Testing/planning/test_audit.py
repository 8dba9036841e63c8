import csv
from dataclasses import replace

import numpy as np
import pytest

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.planning.prediction import model as prediction
from anatomyrt.workflows.planning import audit
from anatomyrt.workflows.planning.audit import trials as audit_trials
from Testing.planning.cohort import build, lifelike, matched, moved, patient, renamed


@pytest.fixture(autouse=True)
def few_networks(monkeypatch):
    """An audit fits many models."""
    monkeypatch.setattr(prediction, "QUICK", prediction.QUICK._replace(networks=5))


def careless(case):
    """The same plan with its rectum left unspared."""
    rectum = case.structures["Rectum"].shape.values
    return replace(case, dose=Volume(case.dose.grid, np.where(rectum, 49, case.dose.values)))


def test_an_audit_finds_the_careless_plan(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(audit, "MAX_PLOTTED", 2)
    monkeypatch.setattr(audit, "GROUPS", 4)
    cases = [careless(patient(0)), *map(patient, range(1, 28))]
    result = cli("library", "audit", build(tmp_path, cases), "-o", tmp_path, "--workers", 1)
    scores = {method: each["score"] for method, each in result["methods"].items()}
    assert result["audited"] == 28
    assert scores["model"] < min(scores["median"], scores["random"], scores["ovh"], scores["paper"])
    assert 0.65 < result["band_coverage"] < 0.95
    worst = result["could_be_better"][0]
    assert (worst["case"], worst["structure"], worst["achieved"]) == ("p00", "Rectum", 100)
    assert any("Rectum" in " ".join(o["reasons"]) for o in result["outliers"] if o["case"] == "p00")
    assert list(result["dice"]["overall"]) == ["target", "Bladder", "Rectum", "chosen_target"]
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("data:image/png") == 2


def rectum_rows(folder, cases):
    folder.mkdir()
    library = build(folder, cases)
    audit.audit_library(library, folder, workers=1, report=False)
    with (folder / "audit.csv").open(encoding="utf-8-sig") as stream:
        rows = [
            r for r in csv.DictReader(stream) if (r["case"], r["structure"]) == ("p00", "Rectum")
        ]
    return library, {row["metric"]: row for row in rows}


def test_nothing_of_a_patient_reaches_her_own_prediction(tmp_path, monkeypatch):
    monkeypatch.setattr(prediction, "QUICK", prediction.QUICK._replace(steps=10))
    monkeypatch.setattr(audit, "MAX_PLOTTED", 0)
    monkeypatch.setattr(audit, "GROUPS", 3)
    others, rows = list(map(patient, range(1, 22))), []
    herself = lifelike(patient(0))
    for name, own in (("good", herself), ("bad", careless(herself))):
        copy = moved(own, (10, 0, 4), id="copy")
        library, by_metric = rectum_rows(tmp_path / name, [own, copy, *others])
        rows.append(by_metric["Dmean"])
    assert rows[0].pop("achieved") != rows[1].pop("achieved")
    assert rows[0] == rows[1]
    band = matched(library, herself)["predictions"]["Rectum"]["Dmean"]
    assert float(rows[0]["model"]) == pytest.approx(band["expected"], abs=0.01)


def test_a_small_library_is_audited_without_the_model_and_resumes(cli, tmp_path, monkeypatch):
    library, tried, real = build(tmp_path, map(patient, range(5))), [], audit.try_group

    def failing_once(group):
        tried.append(group.cases)
        if len(tried) == 2:
            raise OSError("lost")
        return real(group)

    monkeypatch.setattr(audit, "try_group", failing_once)
    first, second = (cli("library", "audit", library, "--workers", 1) for _ in range(2))
    assert (first["audited"], len(first["skipped"]), second["audited"]) == (4, 1, 5)
    assert tried[5:] == [("p01",)]
    assert "model" not in second["methods"]
    assert "needs 20" in cli.run("library", "audit", library).stdout


def test_too_few_cases_are_refused(cli, tmp_path):
    assert "needs 3" in cli.error("library", "audit", build(tmp_path, [patient(0)]))


def test_an_audit_replaces_only_its_own_unedited_files(cli, tmp_path, monkeypatch):
    library, output = build(tmp_path, map(patient, range(3))), tmp_path / "audit"
    for _ in range(2):
        audit.audit_library(library, output, workers=1, report=False)
    (output / "audit.csv").write_text("My notes")
    monkeypatch.setattr(audit, "Library", None)  # The refusal comes before any work.
    assert "edited" in cli.error("library", "audit", library, "-o", output)
    assert (output / "audit.csv").read_text() == "My notes"


def test_an_audit_holds_no_roi_name_or_folder(tmp_path, monkeypatch):
    cases = [renamed(patient(seed), PTV="PTV Smithson") for seed in range(4)]
    library, output, run = build(tmp_path, cases), tmp_path / "audit", audit_trials._Auditor.run

    def failing_for_one(self, case):
        if case == "p00":
            raise InputError(f"PTV Smithson in {library.resolve()} is too large.")
        return run(self, case)

    monkeypatch.setattr(audit_trials._Auditor, "run", failing_for_one)
    result = audit.audit_library(str(library), str(output), workers=1)
    assert result.skipped[0].reason == f"PTV in {library.name} is too large."
    assert result.report == output / "report.html"
    result = replace(result, report=None)
    for text in (str(result), *(file.read_text("utf-8") for file in output.iterdir())):
        assert "Smithson" not in text and tmp_path.name not in text
