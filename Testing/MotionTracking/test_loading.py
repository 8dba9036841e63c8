"""Step 1 on every kind of source, bad input, and left and right from DICOM to export."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import slicer
from PIL import Image, ImageColor

from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.cases import read_case
from anatomyrt.io.dicom.export import write_fourdct_dicom
from anatomyrt.io.images import write_segmentation, write_sequence, write_volume
from anatomyrt.reports.plots import COLOURS
from anatomyrt.slicer_support.scene import sequences, views, volumes
from Testing.host.checks import RED, errors, pixels_of
from Testing.MotionTracking.actions import PHANTOM, centre_lps

PERCENTS = [0, 20, 40, 60, 80]


@pytest.fixture(scope="module")
def fourdct():
    return PHANTOM.fourdct(7, phases=5)


@pytest.fixture
def folder(fourdct, tmp_path):
    for phase in fourdct.phases:
        write_volume(tmp_path / "4D é" / f"ct_{phase.percent:02g}.nrrd", phase.ct)
    return tmp_path / "4D é"


@pytest.fixture
def panel(host):
    return host.open("MotionTracking")


def assert_shows(panel, images):
    load = panel.logic.scan
    assert not errors(panel) and load.done and load.percents == list(images)
    for percent, image in images.items():
        sequences.select_phase(load.browser, percent)
        shown = volumes.volume_of(load.results.find("CT"))
        assert np.array_equal(shown.values, image.values)
        assert shown.grid.origin == pytest.approx(image.grid.origin)


def by_percent(fourdct):
    return {phase.percent: phase.ct for phase in fourdct.phases}


def test_phase_table_can_be_corrected(host, panel, fourdct, folder):
    write_volume(folder / "average.nrrd", fourdct.phases[0].ct)
    (folder / "notes.txt").write_text("stray")
    host.enter("fourdct_folder", folder)
    host.run("load_fourdct")
    assert [row["Phase (%)"] for row in host.rows("phases")] == [*map(str, PERCENTS), ""]
    assert {row["Status"] for row in host.rows("files")} == {"used", "skipped"}
    assert host.view("Red").std() > 30
    count = host.scene.GetNumberOfNodes()
    host.edit_cell("phases", 1, 0, "40")
    assert panel.logic.scan.stale and not host.widget("build_model").enabled
    host.run("load_fourdct")
    assert "2 images are labelled as phase 40%" in host.widget("load_status").text
    host.edit_cell("phases", 2, 0, "20")
    host.edit_cell("phases", 4, 0, "")
    host.run("load_fourdct")
    images = by_percent(fourdct)
    assert_shows(panel, {0: images[0], 20: images[40], 40: images[20], 60: images[60]})
    assert host.scene.GetNumberOfNodes() == count


def test_settings_of_one_patient_never_carry_to_the_next(host, panel, fourdct, folder, tmp_path):
    host.enter("position", "HFP")
    host.enter("fourdct_folder", folder)
    host.run("load_fourdct")
    host.run("load_fourdct")
    assert panel.state["position"] == "HFP"
    for phase in turned_over(fourdct).phases:
        write_volume(tmp_path / "next" / f"ct_{phase.percent:02g}.nrrd", phase.ct)
    host.enter("fourdct_folder", tmp_path / "next")
    host.run("load_fourdct")
    assert panel.state["position"] == "From the images"
    assert "cleared" in host.widget("load_status").text


def test_a_volume_changed_while_it_is_loading_is_out_of_date(host, panel, fourdct):
    for percent, ct in by_percent(fourdct).items():
        node = volumes.set_volume(host.scene.AddNewNodeByClass(volumes.VOLUME, f"{percent:g}%"), ct)
    host.enter("fourdct_source", "Scene")
    host.enter("fourdct_node", node)
    host.click("load_fourdct")
    node.SetOrigin(0, 0, 0)
    host.wait_for_job()
    assert panel.logic.scan.stale


def test_sequence_file(host, panel, fourdct, tmp_path):
    write_sequence(tmp_path / "a.seq.nrrd", list(by_percent(fourdct).values()), list("01234"))
    host.enter("fourdct_source", "Sequence file")
    host.enter("fourdct_file", tmp_path / "a.seq.nrrd")
    host.run("load_fourdct")
    assert_shows(panel, by_percent(fourdct))


@pytest.mark.parametrize("form", ["volumes", "sequence"])
def test_4dct_from_the_scene(host, panel, fourdct, form, tmp_path):
    sequence = host.scene.AddNewNodeByClass(sequences.SEQUENCE, "Scan")
    for index, (percent, ct) in enumerate(by_percent(fourdct).items()):
        node = volumes.set_volume(slicer.vtkMRMLScalarVolumeNode(), ct)
        if form == "volumes":
            node.SetName(f"{index + 3}: Thorax, Gated, {percent:.1f}%")
            host.scene.AddNode(node)
        sequence.SetDataNodeAtValue(node, str(index))
    host.enter("fourdct_source", "Scene")
    host.enter("fourdct_node", node if form == "volumes" else sequence)
    host.run("load_fourdct")
    assert_shows(panel, by_percent(fourdct))
    host.save_and_reopen_scene(tmp_path / "scene.mrb")
    assert panel.logic.scan.done
    sequence = slicer.util.getNode("Scan")
    changed = panel.state.node("fourdct_node") if form == "volumes" else sequence.GetNthDataNode(0)
    changed.SetOrigin(0, 0, 0)
    assert panel.logic.scan.stale


@pytest.mark.parametrize(
    ("fault", "message"),
    [("one phase", "a 4DCT needs 2"), ("not an image", "ct_20.nrrd"), ("missing", "nowhere")],
)
def test_bad_input_gets_one_message_and_leaves_nothing(host, panel, folder, fault, message):
    if fault == "one phase":
        for file in sorted(folder.iterdir())[1:]:
            file.unlink()
    elif fault == "not an image":
        (folder / "ct_20.nrrd").write_text("not what it claims")
    count = host.scene.GetNumberOfNodes()
    host.enter("fourdct_folder", folder / "nowhere" if fault == "missing" else folder)
    host.run("load_fourdct")
    (error,) = errors(panel)
    assert message in error and "--" not in error and host.widget("load_status").text == error
    assert host.scene.GetNumberOfNodes() == count
    assert not panel.logic.scan.work_folder.exists()


def test_questions_about_phases_and_targets_are_answered_in_the_panel(
    host, panel, fourdct, folder, tmp_path
):
    tumour = fourdct.phases[1].structures["GTV"]
    both = [replace(tumour, name="GTV a"), replace(tumour.shifted((0, 0, 42)), name="GTV b")]
    write_segmentation(tmp_path / "drawn.seg.nrrd", both, fourdct.phases[1].ct.grid)
    host.enter("fourdct_folder", folder)
    host.run("load_fourdct")
    host.enter("vertices", 300)
    host.click("interior")
    host.enter("contours_source", "File")
    host.enter("contours_file", tmp_path / "drawn.seg.nrrd")
    host.run("build_model")
    (question,) = errors(panel)
    assert "under “Drawn on” (50%)" in question and "--" not in question
    host.enter("contours_phase", "20%")
    host.run("build_model")
    assert "GTV a or GTV b?" in host.widget("build_target").text
    host.enter("targets", "GTV b; GTV a")
    host.run("build_model")
    assert host.application.selected.logic.model().targets.target == "GTV b"
    host.click("export_report")
    host.enter("export_folder", tmp_path / "out")
    host.run("export")
    (exported,) = (tmp_path / "out").glob("*/ITV/RS.dcm")
    assert pydicom.dcmread(exported).PatientID == panel.logic.scan.result.case_id
    assert {"ITV_GTV a", "ITV_GTV b"} <= set(read_case(exported, ct=False).structures)


def turned_over(fourdct):
    """The same voxels as a prone patient's, so that the tumour is on the left."""

    def turn(image):
        half = np.diag([-1.0, -1, 1])
        grid = Grid(image.grid.shape, half @ image.grid.origin, half @ image.grid.axes)
        return Volume(grid, image.values)

    phases = [
        replace(
            p, ct=turn(p.ct), structures={"GTV": Structure("GTV", turn(p.structures["GTV"].shape))}
        )
        for p in fourdct.phases
    ]
    return replace(fourdct, phases=tuple(phases), position="HFP")


@pytest.mark.parametrize(("position", "side"), [("HFS", -1), ("HFP", 1)])
def test_side_survives_dicom_scene_report_and_export(
    host, panel, fourdct, tmp_path, position, side
):
    write_fourdct_dicom(tmp_path / "in", fourdct if position == "HFS" else turned_over(fourdct))
    logic = panel.logic
    logic.settings.vertices, logic.settings.interior = 300, False
    logic.load(tmp_path / "in")
    logic.build()
    host.settle()
    x, _, z = centre_lps(panel.logic.modelling.results.find("GTV"))
    assert x == pytest.approx(75 * side, abs=3)
    assert centre_lps(panel.logic.modelling.results.find("Lung_L"))[0] > 30
    views.centre_slices((0, 0, z), 300)
    height = len(picture := host.view("Red"))
    picture = picture[:, 100:-100]  # Without the orientation marker, which is red too.
    row, column = pixels_of(picture, RED).mean(axis=0)
    assert (column - picture.shape[1] / 2) / height == pytest.approx(side / 4, abs=0.03)
    assert picture[round(row), round(column)].min() > 150  # The CT's tumour is inside it.
    logic.validate()
    logic.export(tmp_path / "out")
    (exported,) = (tmp_path / "out").glob("*/ITV/RS.dcm")
    low, high = read_case(exported, ct=False).structures["ITV_GTV"].bounds
    assert (low[0] + high[0]) / 2 == pytest.approx(75 * side, abs=4)
    page = (exported.parents[1] / "report.html").read_text(encoding="utf-8")
    png = base64.b64decode(re.search(r'base64,([^"]+)" alt="End-exhale', page)[1])
    overview = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))
    axial = overview[: 3 * len(overview) // 4, : overview.shape[1] // 3]
    tumour, skin = (
        pixels_of(axial, ImageColor.getrgb(colour))[:, 1].mean()
        for colour in (COLOURS[0], "#d4c400")
    )
    assert (tumour - skin) * side > 0.1 * axial.shape[1]
