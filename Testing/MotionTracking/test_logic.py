"""The whole job from the Python console, and scenes that release 0.1.0 saved."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import slicer

from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.cases import read_case
from anatomyrt.io.dicom.export import write_fourdct_dicom
from anatomyrt.io.images import write_volume
from anatomyrt.slicer_support import fingerprints, view_guard
from anatomyrt.slicer_support.scene import sequences, space, volumes
from anatomyrt.workflows.motion.phantom import thorax_phantom
from Testing.host.checks import errors, pixels_of
from Testing.MotionTracking.actions import PHANTOM, TREAT, YELLOW, centre_lps, shown_chart

TINY = {"voxel_mm": (7, 7, 7), "phases": 5, "seconds": 3, "rate_hz": 4, "frame_points": 2000}
OLD_SCENE = Path(__file__).with_name("scene-0.1.0.json")
"""The parameter node of a scene that release 0.1.0 made from a phantom, and the tables it showed.

Never regenerate it.
"""


@pytest.fixture
def logic(host):
    return host.application.load_module("MotionTracking").MotionTrackingLogic()


def test_the_whole_job_runs_with_no_widget_and_a_panel_then_shows_it(host, logic, tmp_path):
    thorax_phantom(tmp_path / "in", **TINY)
    logic.settings.vertices, logic.settings.interior = 300, False

    assert logic.load(str(tmp_path / "in/4dct")).percents == [0, 20, 40, 60, 80]
    with pytest.raises(InputError, match="no phase 30%"):
        logic.build(drawn_on=30)
    assert logic.build(targets=["GTV"]).target == logic.model().targets.target == "GTV"
    assert logic.validate().structures["GTV"].scored_phases == 5
    tracked = centre_lps(slicer.util.getNode("GTV tracked"))
    assert np.linalg.norm(tracked - PHANTOM.tumour_centre(PHANTOM.time_of(0))) < 3

    logic.reject("GTV", 40, "too small")
    with pytest.raises(InputError, match="what you rejected"):
        logic.export(tmp_path / "out")
    logic.accept("GTV", 40, "looked again")
    logic.accept_passing()
    exported = logic.export()
    assert "ITV_GTV" in read_case(exported.folder / "ITV/RS.dcm", ct=False).structures
    assert "looked again" in exported.report.read_text(encoding="utf-8")
    recording = logic.track(tmp_path / "in/frames")
    assert recording.tracked > recording.frames / 2 and Path(recording.trajectory).exists()
    assert not host.application.widgets

    panel = host.open("MotionTracking")
    assert [s.key for s in panel.steps.values() if s.stage.done] == [
        "load",
        "build",
        "review",
        "export",
        "recording",
    ]
    assert "synthetic" in host.widget("load_case").text
    assert len(host.rows("scores")) == len(logic.scores()) == 15
    assert host.widget("targets").text == "GTV" and not errors(panel)
    slicer.util.getModuleLogic("MotionTracking").view.show("Tracking error")
    assert len(pixels_of(host.view("Green"), YELLOW)) > 100
    logic.view.show("CT only")  # The open panel follows any Logic object.
    assert not len(pixels_of(host.view("Green"), YELLOW))


def test_the_other_tasks_load_their_own_sample(host, monkeypatch, tmp_path):
    logic = host.open("MotionTracking").logic
    monkeypatch.setattr(
        "MotionTrackingLib.logic.SAMPLE", TINY | {"seconds": 24, "frame_points": 100}
    )
    monkeypatch.setattr(slicer.app, "cachePath", str(tmp_path))
    logic.settings.vertices, logic.settings.interior = 300, False
    host.enter("task", TREAT)
    host.run("track_sample")
    assert "Validation of this scene's model" in host.widget("day_model").text
    assert host.widget("start").visible and host.widget("start").enabled
    assert not host.widget("track_sample").visible

    assert len(logic.compare_sample()) == 4
    logic.view.show("Scan check")
    trace = shown_chart(host).GetNthPlotSeriesNode(0).GetTableNode()
    times, heights = (slicer.util.arrayFromTableColumn(trace, name) for name in "xy")
    deepest, shallowest = times[heights.argmax()], times[heights.argmin()]
    assert PHANTOM.tumour_centre(deepest)[2] < PHANTOM.tumour_centre(shallowest)[2] - 10


def test_motion_is_managed_with_no_model_and_an_artefact_is_a_click_away(host, logic, tmp_path):
    scan = PHANTOM.fourdct((8, 8, 5), phases=5)
    phases, grid = list(scan.phases), scan.phases[0].ct.grid
    tumour = [PHANTOM.tumour_centre(PHANTOM.time_of(phase.percent)) for phase in phases]
    first, values = round(grid.to_index(tumour[2])[2]), phases[2].ct.values.copy()
    values[first : first + 4] = phases[0].ct.values[first : first + 4]
    drawn = phases[2].structures | {"IGTV": replace(phases[2].structures["GTV"], name="IGTV")}
    phases[2] = replace(phases[2], ct=Volume(grid, values), structures=drawn)
    write_fourdct_dicom(tmp_path / "4dct", replace(scan, phases=tuple(phases)))
    logic.settings.vertices, logic.settings.export_report = 300, False

    logic.load(tmp_path / "4dct")
    assert logic.check().verdict == "failed"
    usual, wider = logic.compare(), logic.compare(random_mm=(3, 3, 4))
    assert all(a.ptv_cc < b.ptv_cc for a, b in zip(usual, wider, strict=True))
    with pytest.raises(InputError, match="out of range"):
        logic.compare(random_mm=-1)
    exported = logic.export_images(tmp_path / "out")
    assert len(exported.deformations) == 5 and (exported.folder / "RS.dcm").exists()
    middle = volumes.volume_of(slicer.util.getNode("Mid-position"))
    assert middle.grid.origin == pytest.approx(grid.origin, abs=0.01)
    to_middle = slicer.util.getNode("Phase 0% to mid-position").GetTransformToParent()
    moved = space.to_ras(to_middle.TransformPoint(space.to_ras(tumour[0])))
    mean = np.mean(tumour, axis=0)
    assert np.linalg.norm(moved - mean) < np.linalg.norm(tumour[0] - mean) / 2
    assert logic.model() is None and not host.application.widgets

    panel = host.open("MotionTracking")
    assert host.widget("strategies_random_mm").text == "3, 3, 4"
    assert host.widget("strategies_alarm").text.startswith("Sorting artefact at the level of GTV")
    assert host.widget("check_section").text == "2. Check the scan  (failed)"
    host.assert_fits()
    host.click_row("check_artefacts", 0)
    row, red = (
        host.rows("check_artefacts")[0],
        host.scene.GetSingletonNode("Red", "vtkMRMLSliceNode"),
    )
    shown = grid.to_index(space.to_ras(slicer.util.arrayFromVTKMatrix(red.GetSliceToRAS())[:3, 3]))
    assert shown[2] == pytest.approx(int(row["Slice"]) - 1) and round(shown[2]) in (
        first,
        first + 4,
    )
    assert (sequences.selected_phase(logic.scan.browser), row["At the level of"]) == (40, "GTV")
    assert view_guard.image_id("Red") == logic.scan.ct.GetID()
    host.click_row("strategies_drawn", 0)
    assert sequences.selected_phase(logic.scan.browser) == 0  # It was drawn near exhale.
    assert float(host.rows("strategies_drawn")[0]["By (mm)"]) > 5
    assert len(pixels_of(host.view("Green"), (60, 220, 90))) > 50 and not errors(panel)
    logic.compare(phase_gate=(30, 55))
    logic.choose("phase-gating")
    assert sequences.selected_phase(logic.scan.browser) == 40


def test_phases_are_corrected_and_answers_stay_with_their_contours(logic, tmp_path):
    for phase in PHANTOM.fourdct(10, phases=4).phases:
        write_volume(tmp_path / f"ct_{phase.percent:02g}.nrrd", phase.ct)
    with pytest.raises(InputError, match="slip"):
        logic.load(tmp_path, {"slip": 10})
    assert logic.load(phase_table={}).percents == [0, 25, 50, 75]
    last = logic.scan.tables.rows[-1].series
    assert logic.load(phase_table={last: None}).percents == [0, 25, 50]
    with pytest.raises(InputError):
        logic.build(tmp_path / "first.dcm", drawn_on=25)
    assert logic.settings.contours_phase == "25%"
    with pytest.raises(InputError):
        logic.build(tmp_path / "second.dcm")
    assert logic.settings.contours_phase == "As the files or names say"


def test_steps_out_of_order_are_refused(logic):
    with pytest.raises(InputError, match="Choose a 4DCT"):
        logic.load()
    for action in (logic.build, logic.validate, logic.export, logic.compare, logic.export_decision):
        with pytest.raises(InputError, match=r"Do (step \d|“)"):
            action()
    with pytest.raises(InputError, match="validate first"):
        logic.accept("GTV", 0)
    with pytest.raises(InputError, match="build a model"):
        logic.track()
    assert logic.model() is None


def test_a_scene_of_the_first_release_opens_whole(host, logic, monkeypatch):
    old = json.loads(OLD_SCENE.read_text(encoding="utf-8"))
    for key, value in old["parameters"].items():
        logic.state[key] = value

    def of_path(path):
        return old["path_fingerprints"].get(path.name, "gone") if path else ""

    of_path.cache_clear = lambda: None
    monkeypatch.setattr(fingerprints, "of_path", of_path)
    panel = host.open("MotionTracking")
    stages = logic.scan, logic.modelling, logic.review, logic.exporting
    assert all(stage.done for stage in stages) and not errors(panel)
    assert host.rows("phases") == old["tables"]["phases"]
    tumour_first = sorted(old["tables"]["scores"], key=lambda row: row["Structure"] != "GTV")
    assert host.rows("scores") == tumour_first
    assert host.rows("motion")[0] == old["tables"]["motion"][0] | {"Contours": "5 drawn"}
    built = logic.modelling.current
    assert (built.summary.targets, built.options.vertices) == (["GTV"], 300)
    assert len(logic.review.rejected()) == 1
    assert "Validate again" in host.widget("review_summary").text  # Its working folder is gone.


@pytest.mark.parametrize(
    ("example", "place"),
    [
        ("", "under “Contours”"),
        ("PATH@names, or PATH@20+names", "under “Drawn on” (As each name says)"),
        (
            "PATH@40!",
            "under “Drawn on” (40%) and under “Trust “Drawn on” over the files” in Advanced",
        ),
        ("PATH@same-patient", "under “Same patient, though the contours' id differs” in Advanced"),
    ],
)
def test_an_answer_after_a_path_is_worded_as_its_control(host, example, place):
    step = host.open("MotionTracking").steps["build"]
    assert step.locate(Hint("say so", "structures", example)) == place
