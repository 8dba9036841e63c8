"""A predicted 3D dose as files, as a check on a plan, and as a plan's objective."""

import csv
import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.io.cases import read_case
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.dicom.export import write_case_dicom
from anatomyrt.io.images import read_volume
from anatomyrt.planning.autoplan.mimic import asks_the_same, reference_dose
from anatomyrt.planning.autoplan.rounds import Schedule
from anatomyrt.planning.case import PREDICTION_NOTE
from anatomyrt.planning.check import with_hot_regions
from anatomyrt.planning.prediction.hot_regions import hot_regions, next_hottest
from anatomyrt.planning.prediction.volume import PredictedDose
from anatomyrt.planning.review import objectives_of, review
from anatomyrt.workflows.planning.auto import PlanOptions, PlanOutputs, plan_case
from anatomyrt.workflows.planning.check import check_plan
from anatomyrt.workflows.planning.export import export_review
from anatomyrt.workflows.planning.library import add_cases
from anatomyrt.workflows.planning.match import match_cases
from anatomyrt.workflows.planning.options import ReviewOptions
from anatomyrt.workflows.planning.predict import predict_dose
from anatomyrt.workflows.planning.review import review_match
from Testing.planning.cohort import GRID, build, ellipsoid, matched, patient, rescaled

NEW = patient(30)
FLAT = PredictedDose(*(Volume(GRID, np.full(GRID.shape, value)) for value in (30.0, 1.0, True)))


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("library"), map(patient, range(20)))


@pytest.fixture(scope="module")
def folder(library, tmp_path_factory):
    """The patient as a case folder, and as DICOM with a coarser dose, and their predictions."""
    folder = tmp_path_factory.mktemp("predicted")
    write_case_folder(folder / "p30", NEW)
    coarse = NEW.dose.resampled(Grid.covering(*GRID.bounds, (2.5, 2.5, 3)), outside=0)
    write_case_dicom(folder / "dicom", replace(NEW, id="Doe^Jane", dose=coarse))
    predict_dose(library, [folder / "p30", folder / "dicom"], folder / "out", report=False)
    (folder / "out" / read_case(folder / "dicom").id).rename(folder / "out" / "dicom")
    return folder


@pytest.mark.parametrize("form", ["p30", "dicom"])
def test_the_dose_is_on_the_cases_grid_and_has_the_predicted_dvhs(library, folder, form):
    case, dose = read_case(folder / form), read_volume(folder / "out" / form / "dose.nrrd")
    assert dose.grid.shape == case.dose.grid.shape
    assert not dose.grid.lattice_offset(case.dose.grid).any()
    uncertainty = read_volume(folder / "out" / form / "dose-uncertainty.nrrd").values
    assert (uncertainty[dose.values > 0] > 0).all()
    for name, metrics in matched(library, case).predictions.items():
        metric = "D95%" if name == "PTV" else "Dmean"
        read = compute_dvh(case.structures[name], dose).metric(metric)
        assert read == pytest.approx(metrics[metric].expected, abs=0.6)


def test_her_own_dose_changes_nothing_and_the_report_says_what_it_is(
    library, folder, tmp_path, cli
):
    write_case_folder(tmp_path / "p30", rescaled(NEW, 0.7))
    (result,) = cli("plan", "predict", library, tmp_path / "p30", "-o", tmp_path / "out")["cases"]
    first, second = (read_volume(top / "out/p30/dose.nrrd").values for top in (folder, tmp_path))
    assert np.array_equal(first, second)
    assert sorted(result["files"]) == sorted(map(str, (tmp_path / "out/p30").glob("[!.]*")))
    assert "No beams deliver it" in (tmp_path / "out/p30/report.html").read_text("utf-8")


def test_the_rt_dose_is_hers_and_marked_but_joins_no_plan(folder):
    ours, hers = (pydicom.dcmread(folder / part / "RD.dcm") for part in ("out/dicom", "dicom"))
    for keyword in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert ours[keyword] == hers[keyword]
    assert ours.SeriesDescription == ours.DoseComment
    assert ours.DoseComment.startswith("PREDICTED")
    assert ours.ReferencedRTPlanSequence != hers.ReferencedRTPlanSequence
    named = read_case([folder / "dicom/RS.dcm", folder / "out/dicom/RD.dcm"])
    assert PREDICTION_NOTE in named.notes
    image = read_volume(folder / "out/dicom/dose.nrrd")
    assert named.dose.values == pytest.approx(image.values, abs=1e-3)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed.")
def test_the_rt_dose_is_valid(folder):
    done = subprocess.run(["dciodvfy", folder / "out/dicom/RD.dcm"], capture_output=True, text=True)
    assert "RTDose" in done.stderr
    assert "Error" not in done.stderr


def test_a_prediction_is_never_taken_for_her_plan(folder, tmp_path):
    hers = shutil.copytree(folder / "dicom", tmp_path / "hers")
    planned = read_case(hers).dose.values
    shutil.copytree(folder / "out/dicom", hers / "predicted")
    assert np.array_equal(read_case(hers).dose.values, planned)
    (hers / "RD.dcm").unlink()
    with pytest.raises(InputError, match="is a prediction"):
        check_plan("cervix", hers)
    copied = shutil.copytree(folder / "p30", tmp_path / "copied")
    for file in folder.glob("out/p30/*.nrrd"):
        shutil.copy(file, copied)
    for paths in (copied, [hers / "RS.dcm", hers / "predicted/dose.nrrd"]):
        with pytest.raises(InputError, match="is a prediction"):
            check_plan("cervix", paths)
    added = add_cases(tmp_path / "new.library", [copied, hers], protocol="cervix", workers=1)
    assert ["is a prediction" in each["reason"] for each in added["rejected"]] == [True, True]


def test_a_withheld_dose_gives_its_cause_and_leaves_no_file(library, folder, tmp_path):
    out, case = shutil.copytree(folder / "out", tmp_path / "out"), folder / "p30"
    (match,) = match_cases(library, case, tmp_path / "match", report=False).cases
    everyone = ReviewOptions(rejected={each.case: "no" for each in match.evidence.candidates})
    match = review_match(match, everyone, report=False)
    (rejected,) = predict_dose(library, case, out, match).cases
    (few,) = predict_dose(build(tmp_path, [patient(0)]), case, tmp_path / "few").cases
    assert "rejected" in rejected.withheld and "20 comparable plans" in few.withheld
    assert not (rejected.files or [*out.glob("p30/[!.]*")] or (tmp_path / "few").exists())


def test_bad_input_is_refused_before_any_dose_is_predicted(library, folder, tmp_path):
    (hers := tmp_path / "out/p30/dose.nrrd").parent.mkdir(parents=True)
    hers.write_text("her work")
    for source, cases, words in (
        (library, [folder / "dicom", folder / "p30"], "not replaced"),
        (library, [folder / "dicom"] * 2, "2 of the cases"),
        ("cervix", [folder / "dicom"], "protocol alone"),
    ):
        with pytest.raises(InputError, match=words):
            predict_dose(source, cases, tmp_path / "out")
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [hers]


def heated(dose, centre, radius_mm, gy):
    ball = ellipsoid("", centre, radius_mm).shape.values
    return Volume(GRID, dose.values + gy * ball)


def test_only_a_large_and_clear_excess_is_a_hot_region():
    dose = heated(FLAT.dose, (0, -24, 2), 14, 9)
    dose = heated(heated(dose, (20, 30, 20), 5, 20), (-15, 25, -15), 14, 2)
    (region,), numbered = hot_regions(dose, FLAT, NEW.structures, 50)
    assert region.volume_cc == pytest.approx(4 / 3 * np.pi * 1.4**3, rel=0.05)
    assert (region.structures[0], region.dose_gy, region.excess_gy) == ("Bladder", 39, 9)
    assert numbered.sample(region.position_mm, order=0) == 1
    unsure = replace(FLAT, uncertainty=Volume(GRID, np.full(GRID.shape, 9.0)))
    unknown = replace(FLAT, region=Volume(GRID, GRID.centres()[..., 1] > 0))
    assert [hot_regions(dose, each, {}, 50)[0] for each in (unsure, unknown)] == [[], []]


def test_the_hottest_place_that_is_no_region_is_found_for_the_report():
    dose = heated(heated(FLAT.dose, (0, -24, 2), 14, 9), (-15, 25, -15), 10, 3)
    numbered = hot_regions(dose, FLAT, {}, 50)[1]
    assert next_hottest(dose, FLAT, numbered, 50) == pytest.approx((-15, 25, -15), abs=3)


def test_a_gradient_a_little_out_of_place_is_no_hot_region():
    def edge(at_mm):
        return Volume(GRID, np.clip(25 + 4 * (at_mm - GRID.centres()[..., 0]), 0, 50))

    predicted = replace(FLAT, dose=edge(0))
    assert [len(hot_regions(edge(mm), predicted, {}, 50)[0]) for mm in (4, 8)] == [0, 1]


def test_a_check_shows_where_a_plan_is_hotter(library, folder, tmp_path, cli):
    assert check_plan(library, folder / "p30").hotter == []
    write_case_folder(tmp_path / "hot", replace(NEW, dose=heated(NEW.dose, (0, -24, 2), 13, 18)))
    (region,) = cli("plan", "check", library, tmp_path / "hot", "-o", tmp_path)["hotter"]
    assert region["structures"][0] == "Bladder"
    assert region["excess_gy"] == pytest.approx(18, abs=3)
    assert "Hotter than predicted in 1 region" in (tmp_path / "report.html").read_text("utf-8")
    small = check_plan(build(tmp_path, [patient(0)]), tmp_path / "hot")
    assert small.hotter is None and "not compared" in small.hotter_verdict


def test_a_hot_region_in_an_organ_keeps_a_plan_from_the_library(folder):
    good = replace(check_plan("cervix", folder / "p30"), deserves_adding=True)
    dose = heated(FLAT.dose, (0, -24, 2), 14, 9)
    in_organ, elsewhere = (hot_regions(dose, FLAT, each, 50)[0] for each in (NEW.structures, {}))
    assert with_hot_regions(good, elsewhere).deserves_adding
    assert with_hot_regions(good, in_organ).verdict.startswith("Fails as a library candidate")


def test_mimicking_keeps_the_objectives_and_yields_to_an_override(library):
    plain = matched(library, NEW)
    mimicked = review(plain, rule="mimic")
    assert objectives_of(mimicked) == objectives_of(plain)
    assert not asks_the_same(mimicked, plain)
    eased = review(plain, rule="mimic", overrides={"Rectum V45Gy[%]": 60})
    ceilings = reference_dose(FLAT, eased, NEW.structures).values
    assert np.isnan(ceilings[NEW.structures["Rectum"].mask(GRID)]).all()
    assert (ceilings[NEW.structures["Bladder"].mask(GRID)] < 30).all()


def test_a_mimicked_plan_and_its_export_say_so(library, folder, tmp_path, monkeypatch):
    schedule = Schedule(iterations=4, first_rounds=3, checked_rounds=(3, 4), extra_checks=0)
    monkeypatch.setattr("anatomyrt.planning.autoplan.delivery.STEP_AND_SHOOT", schedule)
    case, plan = folder / "p30", tmp_path / "plan"
    options, outputs = PlanOptions(rule="mimic"), PlanOutputs(report=False)
    assert plan_case(library, case, plan, options=options, outputs=outputs).settings.mimicked
    with (plan / "objectives.csv").open(encoding="utf-8-sig") as stream:
        rows = list(csv.DictReader(stream))
    assert {r["structure"] for r in rows if r["source"] == "line"} == {*NEW.structures} - {"PTV"}
    assert "Not exported: the mimicked dose" in rows[0]["warnings"]
    export_review(plan, case, tmp_path / "all", report=False, library=library, prediction=True)
    doses = (tmp_path / "all/prediction/RD.dcm", plan / "dicom/RD.dcm", folder / "out/p30/RD.dcm")
    assert len({pydicom.dcmread(file).FrameOfReferenceUID for file in doses}) == 1
    with pytest.raises(InputError, match="with its library"):
        plan_case("cervix", case, tmp_path / "alone", plan)


def test_the_study_of_rules_gives_each_arm_its_objectives_and_resumes(
    library, folder, tmp_path, monkeypatch, cli
):
    asked = []

    def plan(case, roles, beams, objectives, settings, beams_side, reference):
        if case.id == "p32":
            raise InputError("A beam crosses metal.")
        asked.append((case.id, objectives, settings.spare_organs, reference is not None))
        dvhs = {n: compute_dvh(each, NEW.dose) for n, each in case.structures.items()}
        return SimpleNamespace(dvhs=dvhs, control_points=())

    monkeypatch.setattr("anatomyrt.workflows.planning.study.rules.make_plan", plan)
    write_case_folder(tmp_path / "p31", patient(31))
    arguments = ("study", "rules", library, folder / "p30", tmp_path / "p31", "--workers", 1)
    cli(*arguments, "-o", tmp_path / "out", "--rule", "paper")
    result = cli(*arguments, "-o", tmp_path / "out")
    assert len(asked) == 2 * 10 == 2 * len(result["plans"]["p30"])
    match = matched(library, NEW)
    assert ("p30", objectives_of(review(match, rule="paper")), True, False) in asked
    assert ("p30", objectives_of(match), False, True) in asked
    assert sum(mimics for *_, mimics in asked) == 4
    assert "Mimicking + sparing" in (tmp_path / "out/report.html").read_text("utf-8")
    write_case_folder(tmp_path / "p32", patient(32))
    more = cli(*arguments, tmp_path / "p32", "-o", tmp_path / "out", "--rule", "paper")
    assert (more["patients"], more["skipped"]) == (2, {"p32": "A beam crosses metal."})
