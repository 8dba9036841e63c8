"""A 4DCT, its contours and a dose from Slicer's DICOM database, or from nodes loaded from it."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
import slicer

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.dicom.export import write_case_dicom, write_fourdct_dicom
from anatomyrt.io.dicom.scan import scan
from anatomyrt.io.fourdct import read_fourdct
from anatomyrt.planning.case import Case
from anatomyrt.slicer_support.scene import dicom, segmentations
from Testing.host.checks import errors
from Testing.MotionTracking.actions import MANAGE, PHANTOM, dose_round, true_centre

NAME, DRAWN_ON = "Müller^Änne", 25


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    """The tumour is drawn on one phase, which only the structure set's references tell."""
    folder, fourdct = tmp_path_factory.mktemp("patient"), PHANTOM.fourdct(8, phases=4)
    phases = [
        replace(p, structures={"GTV": p.structures["GTV"]} if p.percent == DRAWN_ON else {})
        for p in fourdct.phases
    ]
    write_fourdct_dicom(folder, replace(fourdct, phases=tuple(phases)))
    return rename(folder, PatientID="A1")


def rename(folder, **attributes):
    for number, file in enumerate(list(folder.rglob("*.dcm"))):
        dataset = pydicom.dcmread(file)
        dataset.update({"SpecificCharacterSet": "ISO_IR 100", "PatientName": NAME, **attributes})
        dataset.save_as(folder / f"I{number}")
        file.unlink()
    return folder


@pytest.fixture
def panel(host):
    panel = host.open("MotionTracking")
    settings = panel.logic.settings
    settings.vertices, settings.interior, settings.export_report = 300, False, False
    return panel


def of_kind(series, modality):
    return [uid for uid, kind in series.items() if kind == modality]


def identities(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and pydicom.misc.is_dicom(file))
    headers = map(pydicom.dcmread, files)
    return {(str(each.PatientName), each.PatientID, each.StudyInstanceUID) for each in headers}


def referenced_series(structure_set):
    frame = pydicom.dcmread(structure_set).ReferencedFrameOfReferenceSequence[0]
    return frame.RTReferencedStudySequence[0].RTReferencedSeriesSequence[0].SeriesInstanceUID


def write_dose(folder, origin=None):
    dose = dose_round(true_centre(DRAWN_ON))
    case = Case(
        "", {"PTV": Structure("PTV", Volume(dose.grid, dose.values > 50))}, dose, origin=origin
    )
    write_case_dicom(folder, case)
    return folder


def test_a_patient_picked_in_the_database_is_hers_in_every_export(host, panel, patient, tmp_path):
    series, logic = host.import_dicom(patient), panel.logic
    host.enter("task", MANAGE)
    host.enter("fourdct_source", "DICOM database")
    assert not host.widget("load_fourdct").enabled
    host.enter("fourdct_dicom_patient", "Müller Änne (A1)")
    host.run("load_fourdct")
    host.assert_fits()
    assert not errors(panel) and logic.scan.result.case_id == read_fourdct(patient).id
    logic.settings.export_folder = tmp_path / "out"
    assert logic.build().structures["GTV"].sources.count("given") == 1
    logic.compare()
    logic.choose("phase-gating")
    model, decision, images = logic.export(), logic.export_decision(), logic.export_images()
    for export in (model, decision, images):
        assert identities(export.folder) == identities(patient)
    assert referenced_series(decision.folder / "RS.dcm") in series

    own = write_dose(tmp_path / "dose", read_fourdct(patient).phases[0].origin)
    (uid,) = of_kind(host.import_dicom(own), "RTDOSE")
    assert "model's frame of reference" in logic.accumulate_dose(dicom.choice_of(uid)).dose
    assert logic.strategies.done and "has changed" in host.widget("check_new_series").text
    host.reveal("dose_metrics_table")
    host.assert_fits()
    (uid,) = of_kind(host.import_dicom(write_dose(tmp_path / "other")), "RTDOSE")
    with pytest.raises(InputError, match="another frame of reference"):
        logic.accumulate_dose(node := host.load_dicom(uid))
    node.SetOrigin(np.add(node.GetOrigin(), 1))  # As registering it would.
    assert "taken to be in the model's" in logic.accumulate_dose().dose
    host.close_database()
    assert logic.modelling.done and not host.widget("check_new_series").text


def test_nodes_keep_their_patient_and_their_contours_their_phase(host, panel, patient, tmp_path):
    series, logic = host.import_dicom(patient), panel.logic
    phases = [host.load_dicom(uid) for uid in of_kind(series, "CT")]
    contours = host.load_dicom(*of_kind(series, "RTSTRUCT"))
    assert logic.load(phases[0]).case_id == read_fourdct(patient).id
    assert logic.build(contours).structures["GTV"].sources[1] == "given"
    folder = logic.export(tmp_path / "unchanged").folder
    assert identities(folder) == identities(patient)
    assert referenced_series(folder / "ITV/RS.dcm") in series

    slicer.util.arrayFromVolume(phases[0])[0, 0, 0] += 5
    slicer.util.arrayFromVolumeModified(phases[0])
    drawn = segmentations.structures_of(contours)["GTV"]
    moved = host.scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(moved, np.eye(4) + 2 * np.eye(4, k=3))
    contours.SetAndObserveTransformNodeID(moved.GetID())
    logic.load()
    built = logic.build(contours, drawn_on=DRAWN_ON).structures["GTV"]
    assert built.centres_mm[1][0] == pytest.approx(np.mean(drawn.bounds, axis=0)[0] - 2, abs=1)
    folder = logic.export(tmp_path / "edited").folder
    assert identities(folder) == identities(patient)
    exported = {each.first.series for each in scan([folder]).series}
    assert referenced_series(folder / "ITV/RS.dcm") in exported - set(series)


def test_another_patients_contours_are_questioned_edited_or_not(host, panel, patient, tmp_path):
    logic = panel.logic
    logic.load(patient)
    dataset = pydicom.dcmread(scan([patient]).structure_sets[0].path)
    dataset.PatientID, dataset.StudyInstanceUID, dataset.SeriesInstanceUID = "B2", "1.2.3", "1.2.4"
    dataset.save_as(tmp_path / "RS.dcm")
    (uid,) = host.import_dicom(tmp_path)
    edited = host.load_dicom(uid)
    edited.GetSegmentation().GetNthSegment(0).SetName("GTV new")
    for contours in (dicom.choice_of(uid), host.load_dicom(uid), edited):
        with pytest.raises(InputError, match="patient id"):
            logic.build(contours)


def test_another_patients_trace_is_confirmed_for_that_file_alone(host, panel, patient, tmp_path):
    logic, times = panel.logic, np.arange(0, 40, 0.1)
    rows = "".join(f"{-(np.cos(0.8 * s) ** 4):.4f},0,{round(1000 * s)},0\n" for s in times)
    for name in ("B2", "C3"):
        (tmp_path / f"{name}.vxp").write_text(f"Patient_ID={name}\nScale_factor=10\n[Data]\n{rows}")
    logic.load(patient)
    host.enter("task", MANAGE)
    host.enter("check_trace", tmp_path / "B2.vxp")
    host.run("check_run")
    assert host.widget("check_confirm_trace").text in host.widget("check_status").text
    host.click("check_confirm_trace")
    assert logic.check().breathing.regular == "passed"
    with pytest.raises(InputError, match="Patient ID"):
        logic.check(trace=tmp_path / "C3.vxp")
