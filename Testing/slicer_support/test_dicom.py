"""A patient from Slicer's DICOM database, or from nodes that were loaded from it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
import slicer

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.cases import read_case
from anatomyrt.io.dicom.export import write_case_dicom
from anatomyrt.io.dicom.export.images import write_ct
from anatomyrt.io.dicom.export.study import Study
from anatomyrt.io.dicom.scan import scan
from anatomyrt.io.fourdct import read_fourdct
from anatomyrt.io.fourdct.names import number_in_path
from anatomyrt.planning.case import Case
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.gui.panel import Panel
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.logic import sources
from anatomyrt.slicer_support.logic.jobs import run
from anatomyrt.slicer_support.logic.module import ModuleLogic, Task
from anatomyrt.slicer_support.logic.settings import DicomSetting, Settings
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.slicer_support.logic.view import View
from anatomyrt.slicer_support.module import PanelWidget
from anatomyrt.slicer_support.scene import dicom, segmentations, volumes

GRID = Grid.aligned((8, 16, 20), (-30.5, -200, 640), (3, 2.5, 4))
NAME, POSITION = "Müller^Änne", "HFP"


class PickerSettings(Settings):
    chosen = DicomSetting()


class Pick(Stage):
    key, title = "pick", "Pick"


class PickerLogic(ModuleLogic):
    def __init__(self):
        super().__init__()
        self.settings, self.stage = PickerSettings(self.state), Pick(self.state)
        self.set_tasks(View(self.state), Task("pick", "Pick", [self.stage]))


class PickStep(Step):
    def build(self, form):
        form.dicom(PickerSettings.chosen, "Who", ["RTSTRUCT"], series=True)


class PickerWidget(PanelWidget):
    def create_panel(self):
        logic = PickerLogic()
        return Panel(logic, [(PickStep, logic.stage)])


def image(seed):
    return Volume(GRID, np.random.default_rng(seed).integers(-3000, 900, GRID.shape, "i2"))


def write_patient(folder, patient_id, seed):
    """With a name in Latin-1, and files whose names say nothing."""
    mask = np.zeros(GRID.shape, bool)
    mask[2:6, 4:11, 5:14] = True
    dose = Volume(GRID, np.where(mask, 50.0, 10.0))
    structures = {"PTV": Structure("PTV", Volume(GRID, mask))}
    case = Case(patient_id, structures, dose, image(seed), {"PTV": 50}, 25, position=POSITION)
    write_case_dicom(folder, case)
    for number, file in enumerate(list(folder.rglob("*.dcm"))):
        dataset = pydicom.dcmread(file)
        dataset.SpecificCharacterSet, dataset.PatientName = "ISO_IR 100", NAME
        dataset.save_as(folder / f"I{number}")
        file.unlink()
    return folder


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patients")
    return [write_patient(folder / name, name, seed) for seed, name in enumerate(["A1", "B2"])]


@pytest.fixture
def logic(host, tmp_path):
    host.application.add_widget("Picker", PickerWidget)
    logic = host.open("Picker").logic
    logic.settings.work_folder = tmp_path / "work"
    return logic


@pytest.fixture
def nodes(host, patients):
    series = {modality: uid for uid, modality in host.import_dicom(patients[0]).items()}
    return [host.load_dicom(series[modality]) for modality in ("RTSTRUCT", "CT", "RTDOSE")]


def offered(host, name):
    box = host.widget(name)
    return [box.itemText(index) for index in range(box.count)]


def identity(folder):
    header = pydicom.dcmread(scan([folder]).structure_sets[0].path)
    frame = header.ReferencedFrameOfReferenceSequence[0]
    study = frame.RTReferencedStudySequence[0] if "RTReferencedStudySequence" in frame else None
    return {
        "patient": (str(header.PatientName), header.PatientID, header.StudyInstanceUID),
        "frame": frame.FrameOfReferenceUID,
        "ct": study and study.RTReferencedSeriesSequence[0].SeriesInstanceUID,
    }


def exported(logic, copy, folder):
    write_case_dicom(folder, read_case(copy))
    run(sources.export_new_images(logic.stage, copy, folder))
    return identity(folder)


def test_a_picked_patient_is_read_as_her_folder_is(host, logic, patients, tmp_path):
    assert offered(host, "chosen_patient") == ["None: import one first"]
    host.import_dicom(patients[1], copy=False)
    host.import_dicom(patients[0])
    write_ct(tmp_path / "bare", image(5), Study.new("no contours"))
    host.import_dicom(tmp_path / "bare")
    names = ["Müller Änne (A1)", "Müller Änne (B2)"]
    assert offered(host, "chosen_patient") == ["Choose a patient", *names]
    assert logic.settings.chosen is None
    for name, folder in zip(names, patients, strict=True):
        host.enter("chosen_patient", name)
        copy = run(sources.from_database(logic.stage, logic.settings.chosen))
        assert {number_in_path(file, copy) for file in copy.rglob("*.dcm")} == {None}
        case, direct = read_case(copy), read_case(folder)
        assert (case.id, case.prescription_gy) == (direct.id, {"PTV": 50})
        assert exported(logic, copy, tmp_path / folder.name) == identity(folder)
    host.enter("chosen_series", offered(host, "chosen_series")[1])
    copy = run(sources.from_database(logic.stage, logic.settings.chosen))
    assert [file.parent.name for file in copy.rglob("*.dcm")] == ["1-RTSTRUCT"]
    host.click("chosen_import")
    assert host.application.selected is host.application.widgets["DICOM"]


def test_a_saved_choice_never_becomes_another_patient(host, logic, patients, tmp_path):
    host.import_dicom(patients[0])
    host.enter("chosen_patient", "Müller Änne (A1)")
    choice, fingerprint = logic.settings.chosen, fingerprints.of_dicom(logic.settings.chosen)
    host.save_and_reopen_scene(tmp_path / "scene.mrb")
    host.close_database()
    host.import_dicom(patients[1])  # Who is patient 1 of this database.
    assert logic.settings.chosen == choice and fingerprints.of_dicom(choice) != fingerprint
    assert host.widget("chosen_patient").currentText == "No longer in the database"
    with pytest.raises(InputError, match="not in the DICOM database"):
        run(sources.from_database(logic.stage, choice))
    host.import_dicom(patients[0])
    assert host.widget("chosen_patient").currentText == "Müller Änne (A1)"


def test_files_that_have_gone_are_refused_before_any_is_copied(host, logic, patients):
    uid = next(uid for uid, kind in host.import_dicom(patients[0]).items() if kind == "CT")
    Path(slicer.dicomDatabase.filesForSeries(uid)[3]).unlink()
    with pytest.raises(InputError, match="1 of this patient's 8 files"):
        run(sources.from_database(logic.stage, dicom.choice_of(uid)))
    assert not logic.stage.work_folder.exists()


def edit_contour(host, contours, ct, dose):
    mask = np.zeros(GRID.shape, bool)
    mask[1:3, 2:6, 2:6] = True
    segmentations.set_structures(contours, [Structure("PTV", Volume(GRID, mask))])


def edit_voxel(host, contours, ct, dose):
    slicer.util.arrayFromVolume(ct)[0, 0, 0] = 1234
    slicer.util.arrayFromVolumeModified(ct)


def transform(host, *nodes):
    shift = host.scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(shift, np.eye(4) + 7 * np.eye(4, k=3))
    for node in nodes:
        node.SetAndObserveTransformNodeID(shift.GetID())


def harden(host, *nodes):
    transform(host, *nodes)
    for node in nodes:
        node.HardenTransform()


def lose_database(host, *nodes):
    host.close_database()


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (edit_contour, {"patient", "frame", "ct"}),
        (edit_voxel, {"patient", "frame"}),
        (transform, {"patient"}),
        (harden, {"patient"}),
        (lose_database, {"patient"}),
    ],
)
def test_nodes_keep_what_still_holds_of_their_identity(
    host, logic, patients, nodes, tmp_path, change, kept
):
    change(host, *nodes)
    copy = run(sources.case_from_scene(logic.stage, *nodes))
    case, ct = read_case(copy), volumes.volume_of(nodes[1])
    assert case.ct.sample(ct.grid.centres()) == pytest.approx(ct.values.clip(-1024), abs=0.5)
    drawn = segmentations.structures_of(nodes[0])["PTV"]
    assert case.structures["PTV"].volume_cc == pytest.approx(drawn.volume_cc, rel=0.005)
    assert np.allclose(case.structures["PTV"].bounds, drawn.bounds, atol=1)
    assert case.dose.values.max() == pytest.approx(50, abs=0.01)
    assert case.position == ("" if change is lose_database else POSITION)
    before, after = identity(patients[0]), exported(logic, copy, tmp_path / "export")
    assert {key for key in before if before[key] == after[key]} == kept
    written = [series.first.series for series in scan([tmp_path / "export"]).series]
    assert written == ([] if "ct" in kept else [after["ct"]])


def test_contours_alone_keep_their_patient_and_another_patients_are_refused(
    host, logic, patients, nodes
):
    copy = run(sources.case_from_scene(logic.stage, nodes[0]))
    assert identity(copy)["patient"] == identity(patients[0])["patient"]
    uid = next(uid for uid, kind in host.import_dicom(patients[1]).items() if kind == "CT")
    with pytest.raises(InputError, match="different patients"):
        run(sources.case_from_scene(logic.stage, nodes[0], host.load_dicom(uid)))


@pytest.mark.parametrize("change", [None, edit_voxel, transform])
def test_phases_in_the_scene_keep_their_identity(host, logic, tmp_path, change):
    study = Study.new("C3")
    for number, percent in enumerate((0, 25, 50, 75)):
        phase = replace(image(number), values=image(number).values // 30)
        write_ct(tmp_path / f"4dct/{number}", phase, study, "HFS", f"Gated, {percent}%", number)
    series = host.import_dicom(tmp_path / "4dct")
    phases = [host.load_dicom(uid) for uid in series]
    if change:
        change(host, *phases[: 4 if change is transform else 3])
    named = {node.GetName()[3:]: volumes.volume_of(node) for node in phases}
    copy = run(sources.volumes_from_scene(logic.stage, named, phases))
    assert [phase.percent for phase in read_fourdct(copy).phases] == [0, 25, 50, 75]
    assert {number_in_path(file, copy) for file in copy.rglob("*.dcm")} == {None}
    found = [each.first for each in scan([copy]).series]
    assert {each.patient for each in found} == {"C3"}
    assert ({each.frame for each in found} == {study.frame}) == (change is not transform)
    assert ({each.series for each in found} == set(series)) == (change is None)


def test_a_clinics_own_files_pass_through_the_database_and_the_worker(host, logic, real_data):
    folder = real_data / "dicom/prostate"
    series = host.import_dicom(folder)
    uid = next(uid for uid, kind in series.items() if kind == "RTSTRUCT")
    direct, copies = read_case(folder), []
    choice = replace(dicom.choice_of(uid), series="")
    picked = read_case(run(sources.from_database(logic.stage, choice)))
    assert (picked.id, picked.prescription_gy) == (direct.id, direct.prescription_gy)
    contours = host.load_dicom(uid)

    def job():
        copies.append((yield from sources.case_from_scene(logic.stage, contours)))

    run(job())
    host.application.selected.panel.start("pick", job())
    host.wait_for_job()
    assert copies == [copies[0]] * 2
    assert identity(copies[0])["patient"] == identity(folder)["patient"]
    for name, structure in read_case(copies[0]).structures.items():
        assert structure.volume_cc == pytest.approx(direct.structures[name].volume_cc, rel=0.01)
