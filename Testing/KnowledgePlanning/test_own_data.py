"""Building a library from a user's folders, and patients from folders, the scene and OpenKBP."""

import shutil
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.cases import read_case
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.dicom.export import write_case_dicom
from anatomyrt.planning.case import Beam
from anatomyrt.slicer_support.scene import segmentations, volumes
from anatomyrt.workflows.planning.library import add_cases, remove_cases, store_cases
from Testing.host.checks import errors
from Testing.KnowledgePlanning.small_clinic import (
    CHECKING,
    KEEPING,
    PROTOCOL,
    centre,
    series,
    wash,
)
from Testing.planning.small_pelvis import GRID, patient


def with_ct_and_beam(case):
    hu = np.where(case.structures["Body"].shape.values, 0, -1000).astype(np.int16)
    return replace(case, ct=Volume(GRID, hu), beams=(Beam(0.0, isocentre_mm=(20.0, 0.0, 0.0)),))


def with_two_rectums(case):
    structures = dict(case.structures)
    rectum = structures.pop("Rectum")
    structures["Rektum"] = replace(rectum, name="Rektum")
    structures["rectum_O"] = replace(rectum.shifted((0, 5, 0)), name="rectum_O")
    return replace(case, structures=structures)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "Zervix é.library"
    (protocol := path.with_name("small.toml")).write_text(PROTOCOL, encoding="utf-8")
    store_cases(path, [patient(seed) for seed in range(1, 5)], protocol)
    return path


@pytest.fixture
def panel(host, library):
    panel = host.open("KnowledgePlanning")
    host.enter("library_file", library)
    host.run("open_library")
    return panel


def test_import_gives_reasons_and_asks_about_names_once(host, tmp_path):
    cases = [patient(seed) for seed in range(3)]
    spare = replace(cases[0].structures["PTV"].shifted((0, 0, 9)), name="PTV_5500")
    cases[0] = replace(cases[0], structures=cases[0].structures | {spare.name: spare})
    for case in cases[0], with_two_rectums(cases[1]), replace(cases[2], dose=None):
        write_case_folder(tmp_path / "plans" / case.id, case)
    host.open("KnowledgePlanning")
    host.enter("task", KEEPING)
    host.enter("library_file", tmp_path / "new.library")
    host.enter("plans_folder", tmp_path / "plans")
    host.run("add_plans")
    why = {row["Not added"]: row["Why"] for row in host.rows("rejected")}
    assert "answer in the table" in why["p1"]
    assert "no dose" in why["p2"]
    assert "under “Not targets”" in why["p0"]
    host.enter("not_targets", "PTV_5500")
    for row, asked in enumerate(host.rows("questions")):
        host.edit_cell("questions", row, 2, "Rectum" if asked["Name"] == "Rektum" else "no")
    host.run("add_plans")
    assert [row["Case"] for row in host.rows("cases")] == ["p0", "p1"]
    assert host.rows("questions") == []

    host.click_row("cases", 1)
    dose = volumes.volume_of(wash(host, "PatientAxial"))
    assert dose.values.max() == pytest.approx(cases[1].dose.values.max(), abs=0.01)
    assert len(series(host)) == 4
    assert not host.widget("remove_case").enabled
    host.click("allow_removal")
    host.run("remove_case")
    assert [row["Case"] for row in host.rows("cases")] == ["p0"]


def test_a_file_that_is_no_library_gets_one_message(host, tmp_path):
    (tmp_path / "notes.library").write_text("Not a library")
    panel = host.open("KnowledgePlanning")
    host.enter("library_file", tmp_path / "notes.library")
    host.run("open_library")
    assert "notes.library" in errors(panel)[0]
    assert not host.widget("load_patient").enabled


def test_a_patient_from_the_scene_lapses_when_the_contours_change(host, panel):
    case = patient()
    node = host.scene.AddNewNodeByClass(segmentations.SEGMENTATION, "Contours")
    renamed = [replace(s, name="Volume 1") if n == "PTV" else s for n, s in case.structures.items()]
    segmentations.set_structures(node, renamed)
    node.CreateDefaultDisplayNodes()
    host.enter("patient_source", "The scene")
    host.enter("patient_segmentation", node)
    host.run("load_patient")
    assert "in the patient's “Prescription (Gy)” column" in errors(panel)[0]
    row = [row["Structure"] for row in host.rows("structures")].index("Volume 1")
    host.edit_cell("structures", row, 3, "50")
    host.run("load_patient")
    host.run("match")
    assert not errors(panel)
    assert panel.logic.match()["volumes_cc"]["Volume 1"] == pytest.approx(
        case.structures["PTV"].volume_cc
    )
    assert panel.logic.match()["case"].startswith("scene-")
    assert not node.GetDisplayNode().IsDisplayableInView("vtkMRMLSliceNodeComparedAxial")
    node.GetSegmentation().RemoveSegment("Rectum")
    panel.refresh()
    assert panel.logic.matches.stale


@pytest.mark.parametrize("position", ["HFS", "HFP"])
def test_left_stays_left_from_dicom_to_scene_to_export(host, panel, tmp_path, position):
    case = with_ct_and_beam(patient())
    marker = case.structures["Rectum"].shifted((44, -20, 0))
    structures = case.structures | {"Rectum": marker}
    case = replace(case, structures=structures, position=position, dose=None, beams=())
    write_case_dicom(tmp_path / "patient", case)
    host.enter("patient_folder", tmp_path / "patient")
    host.run("load_patient")
    host.run("match")
    host.enter("right", "Nothing")

    contours = panel.logic.patient.results.find("Patient contours")
    middle = np.mean(marker.bounds, axis=0)
    assert middle[0] > 50
    assert contours.GetSegmentCenterRAS("Rectum")[0] == pytest.approx(-middle[0], abs=3)
    view = host.scene.GetSingletonNode("PatientAxial", "vtkMRMLSliceNode")
    view.SetSliceOffset(middle[2])
    before = host.view("PatientAxial")
    contours.GetDisplayNode().SetSegmentVisibility("Rectum", False)
    columns = np.argwhere((host.view("PatientAxial") != before).any(axis=-1))[:, 1]
    assert columns.min() > before.shape[1] / 2  # The patient's left is on the screen's right.

    host.enter("segments", 4)
    host.click("push")
    host.run("optimise")
    host.enter("export_folder", tmp_path / "out")
    host.click("export_report")
    host.run("export")
    exported = read_case(
        [tmp_path / "patient" / "CT", next((tmp_path / "out").iterdir()) / "dicom"]
    )
    assert exported.position == position
    assert np.mean(exported.structures["Rectum"].bounds, axis=0) == pytest.approx(middle, abs=2)


def test_the_walk_on_openkbp(host, real_data, tmp_path):
    """Too few cases for the dose model, which test_prediction_forms.py fits to the same ones."""
    folders = sorted((real_data / "openkbp" / "library").iterdir())[:4]
    add_cases(tmp_path / "neck.library", folders, "head-and-neck", workers=1)
    panel = host.open("KnowledgePlanning")
    host.enter("library_file", tmp_path / "neck.library")
    host.run("open_library")
    host.enter("patient_folder", real_data / "openkbp" / "validation" / "pt_202")
    host.run("load_patient")
    assert {row["Structure"]: row["Role"] for row in host.rows("structures")}["LeftParotid"] == (
        "Parotid_L"
    )
    host.assert_fits()
    host.run("match")
    dice = [float(row["Target"]) for row in host.rows("matches")]
    assert dice == sorted(dice, reverse=True)
    assert dice[0] > 0.5
    assert "A 3D dose needs" in host.widget("verdict").text
    host.assert_fits()
    host.run("optimise")
    assert panel.logic.plan.result["hard_limits_met"]
    doses = [volumes.volume_of(wash(host, tag)) for tag in ("PatientAxial", "ComparedAxial")]
    point = centre(host, "Difference")
    assert volumes.volume_of(wash(host, "Difference")).sample(point) == pytest.approx(
        doses[1].sample(point) - doses[0].sample(point), abs=1
    )
    host.assert_fits()
    host.enter("export_folder", tmp_path / "out")
    host.run("export")
    host.enter("task", CHECKING)
    host.run("check")
    assert host.widget("check_outcome").text.startswith("Clinical plan")
    host.assert_fits()
    host.enter("task", KEEPING)
    host.run("audit")
    assert not errors(panel)
    assert host.browser.opened[0].endswith("report.html")


@pytest.mark.parametrize("as_nodes", [False, True])
def test_a_patient_of_the_dicom_database_keeps_her_identity(host, panel, tmp_path, as_nodes):
    write_case_dicom(tmp_path / "patient", with_ct_and_beam(patient()))
    series = {modality: uid for uid, modality in host.import_dicom(tmp_path / "patient").items()}
    logic = panel.logic
    if as_nodes:
        contours, ct = (host.load_dicom(series[modality]) for modality in ("RTSTRUCT", "CT"))
        logic.load_patient(contours, ct, prescription_gy={"PTV": 50})
    else:
        host.enter("patient_source", "Slicer's DICOM database")
        host.enter("patient_dicom_patient", host.widget("patient_dicom_patient").itemText(1))
        host.run("load_patient")
    logic.match_patient()
    logic.settings.spare_organs = False
    logic.optimise(segments=2)
    folder = logic.export(tmp_path / "out", report=False).folder
    plan = pydicom.dcmread(folder / "dicom" / "RP.dcm")
    hers = pydicom.dcmread(next((tmp_path / "patient" / "CT").iterdir()))
    for keyword in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert plan[keyword].value == hers[keyword].value


def load(host, case, folder):
    write_case_folder(folder, case)
    host.enter("patient_folder", folder)
    host.run("load_patient")


def test_what_failed_or_was_not_judged_comes_first_and_is_never_green(host, panel, tmp_path):
    case = patient()
    structures = {name: s for name, s in case.structures.items() if name != "SpinalCord"}
    cold = Volume(case.dose.grid, case.dose.values * 0.9)
    load(host, replace(case, structures=structures, dose=cold), tmp_path / "7")
    host.run("match")
    assert "No SpinalCord" in host.widget("match_warnings").text
    host.enter("segments", 4)
    host.click("push")
    host.run("optimise")
    rows, tints = host.rows("goals"), host.tints("goals")
    assert tints == sorted(tints, key=["bad", "warn", "good"].index)
    assert any(row["Automatic"].endswith("✓") and row["Clinical"].endswith("✗") for row in rows)
    for row, tint, clinical in zip(rows, tints, host.tints("goals", 3), strict=True):
        assert (tint == "bad", clinical == "bad") == (
            "✗" in row["Automatic"],
            "✗" in row["Clinical"],
        )
        assert (tint == "warn") == (row["Structure"] == "SpinalCord")
    assert "Not judged: hard limit SpinalCord" in host.widget("plan_outcome").text

    host.enter("not_applicable", "SpinalCord")
    assert panel.logic.plan.stale
    host.enter("task", CHECKING)
    host.run("check")
    checked = host.widget("check_outcome").text
    assert host.widget("check_section").text.endswith("(fails a hard limit)")
    assert "A hard limit failed" in checked and "Not judged: hard" not in checked
    assert "Not applicable, as the user states: SpinalCord" in checked
    load(host, patient(5), tmp_path / "8")
    assert host.widget("not_applicable").text == ""


def test_a_target_with_no_dose_is_asked_about(host, panel, tmp_path):
    case = patient()
    boost = replace(case.structures["PTV"].shifted((0, 0, 9)), name="PTV_5500")
    load(host, replace(case, structures=case.structures | {"PTV_5500": boost}), tmp_path / "7")
    assert {r["Structure"]: r["Prescription (Gy)"] for r in host.rows("structures")}[
        "PTV_5500"
    ] == "?"
    host.run("match")
    (question,) = errors(panel)
    assert "PTV_5500" in question and "under “Not applicable”" in question and "--" not in question
    host.enter("not_applicable", "PTV_5500")
    host.run("match")
    assert not errors(panel) and "PTV_5500" in host.widget("match_warnings").text


def test_a_course_is_checked_together_with_its_boost(host, panel, tmp_path):
    write_case_dicom(tmp_path / "pt", with_ct_and_beam(patient()))
    plan, dose = (pydicom.dcmread(tmp_path / "pt" / name) for name in ("RP.dcm", "RD.dcm"))
    host.enter("plan_label", plan.RTPlanLabel)
    plan.RTPlanLabel, dose.DoseGridScaling = "Boost", f"{dose.DoseGridScaling * 0.12:.8g}"
    plan.FractionGroupSequence[0].NumberOfFractionsPlanned = 3
    plan.DoseReferenceSequence[0].TargetPrescriptionDose = 6
    plan.SOPInstanceUID, dose.SOPInstanceUID = (pydicom.uid.generate_uid() for _ in range(2))
    dose.ReferencedRTPlanSequence[0].ReferencedSOPInstanceUID = plan.SOPInstanceUID
    plan.save_as(tmp_path / "pt/RP boost.dcm")
    dose.save_as(tmp_path / "pt/RD boost.dcm")
    host.enter("patient_folder", tmp_path / "pt")
    host.run("load_patient")
    host.enter("task", CHECKING)
    host.click("sum_plans")
    host.run("check")
    (question,) = errors(panel)
    assert "under “Total fractions”" in question
    host.enter("sum_fractions", 28)
    host.run("check")
    assert host.widget("check_outcome").text.startswith("Summed course, PTV 56 Gy in 28 fractions")
    summed, first = (
        volumes.volume_of(each).values.max()
        for each in (wash(host, "PatientAxial"), panel.logic.patient.results.find("Clinical dose"))
    )
    assert summed == pytest.approx(1.12 * first, rel=0.001)
    host.click("sum_plans")
    assert not host.widget("check_outcome").text


def test_a_library_of_other_doses_gives_no_band_and_no_green_verdict(host, panel, tmp_path):
    case = replace(patient(), prescription_gy={"PTV": 25}, fractions=5)
    load(host, case, tmp_path / "7")
    host.run("match")
    assert not errors(panel) and host.widget("verdict").text.startswith("No adequate match")
    assert "no limit can be judged" in host.widget("match_warnings").text
    assert not panel.logic.matches.bands() and "Predicted" not in panel.logic.view.layers()
    assert "good" not in host.tints("objectives")


def test_a_match_lapses_when_its_library_changes_outside_slicer(host, panel, library, tmp_path):
    host.enter("library_file", copy := shutil.copy(library, tmp_path / "copy.library"))
    host.run("open_library")
    load(host, patient(), tmp_path / "7")
    host.run("match")
    remove_cases(copy, [host.rows("matches")[1]["Match"]])
    host.click("optimise")
    assert not panel.busy and panel.logic.matches.stale
    assert "no longer holds" in host.widget("match_warnings").text
    host.run("match")
    assert panel.logic.matches.done and len(host.rows("matches")) == 3


def test_fractions_of_one_patient_never_pass_to_the_next(host, panel, tmp_path):
    used = []
    host.enter("fractions", 28)
    for seed in (0, 5):
        write_case_folder(tmp_path / str(seed), patient(seed))
        host.enter("patient_folder", tmp_path / str(seed))
        host.run("load_patient")
        used.append(panel.logic.patient.result.fractions)
    assert used == [28, 25]


def test_a_case_that_cannot_be_shown_is_not_selected(host, panel, monkeypatch):
    def unreadable(*arguments, **options):
        raise InputError("It has gone.")

    host.enter("task", KEEPING)
    host.click_row("cases", 0)
    monkeypatch.setattr("KnowledgePlanningLib.logic.cases.matched_case", unreadable)
    host.click_row("cases", 1)
    assert errors(panel) == ["It has gone."]
    assert host.widget("cases").currentRow() == 0


def test_filtering_the_cases_never_moves_the_selection_to_another(host, panel):
    host.enter("task", KEEPING)
    host.click_row("cases", 0)
    host.click("allow_removal")
    assert host.widget("remove_case").enabled
    host.enter("find_case", host.rows("cases")[1]["Case"])
    assert not host.widget("remove_case").enabled
