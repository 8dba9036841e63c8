"""Reviewing and correcting the sample's model."""

import numpy as np
import pytest
import slicer

from anatomyrt.slicer_support.scene import models, sequences
from Testing.MotionTracking.actions import (
    TREAT,
    centre_lps,
    decisions,
    paint_ball,
    true_centre,
)


def test_review_by_mouse_and_key_survives_saving(host, sample, tmp_path):
    review = sample.logic.review
    first, second, third = [(r["Structure"], r["Phase"]) for r in host.rows("scores")[:3]]
    assert not host.widget("accept").enabled
    host.click_row("scores", 0)
    worst, red = review.rows[0], host.scene.GetSingletonNode("Red", "vtkMRMLSliceNode")
    assert sequences.selected_phase(review.scan.browser) == worst.phase
    middle = slicer.util.arrayFromVTKMatrix(red.GetSliceToRAS())[:3, 3] * [-1, -1, 1]
    assert middle == pytest.approx(worst.worst_spot_mm, abs=1e-3)
    host.enter("comment", "<i>too small</i>")
    host.press("scores", "R")
    host.press("scores", "A")
    host.click("accept")
    host.save_and_reopen_scene(tmp_path / "reviewed.mrb")
    made = {key: text for key, text in decisions(host).items() if text}
    assert made == {first: "rejected: <i>too small</i>", second: "accepted", third: "accepted"}


def test_tighter_tolerance_fails_rows_and_lapses_their_approval(host, sample):
    assert {row["Structure"] for row in host.rows("scores")[:10]} == {"GTV"}
    host.click_row("scores", 10)
    chosen = host.rows("scores")[10]
    host.click("accept_passing")
    host.enter("lung_centre_mm", 0)
    rows = host.rows("scores")
    assert {(row["Check"], row["Structure"][:4]) for row in rows[10:]} == {("FAIL", "Lung")}
    assert all(row["Decision"].startswith("out of date") for row in rows[10:])
    assert all(row["Decision"].startswith("accepted") for row in rows[:10])
    selected = rows[host.widget("scores").currentRow()]
    assert (selected["Structure"], selected["Phase"]) == (chosen["Structure"], chosen["Phase"])


def test_only_a_pass_that_needs_the_model_is_green(host, sample):
    rows, tints = sample.logic.review.rows, host.tints("scores")
    assert [tint == "good" for tint in tints] == [row.is_evidence for row in rows]
    assert "good" in tints and "Passed: GTV" in host.widget("review_summary").text
    for key, value in (("centre_mm", 50), ("dice", 0), ("hausdorff_mm", 99)):
        host.enter(key, value)
    assert host.widget("review_summary").text.count("GTV not judged") == 1
    shown = zip(host.rows("scores"), host.tints("scores"), strict=True)
    assert {tint for row, tint in shown if row["Structure"] == "GTV"} == {""}


def test_the_worst_spot_lies_between_the_outlines_on_show(host, sample):
    review = sample.logic.review
    host.click_row("scores", 0)
    row = review.rows[0]
    assert not sample.logic.modelling.results.find(row.structure).GetDisplayVisibility()
    for name, reach_mm in (("tracked", 1), ("reference", row.hausdorff_mm + 10)):
        node = review.results.find(f"{row.structure} {name}")
        points = models.points_of(node.GetMesh(), np.eye(4))
        assert node.GetDisplayVisibility()
        assert np.linalg.norm(points - row.worst_spot_mm, axis=1).min() < reach_mm


def test_correcting_one_phase_rebuilds_only_what_changed(host, sample, tmp_path):
    build, nodes = sample.logic.modelling, len(slicer.util.getNodesByClass(models.MODEL))
    sample.logic.reject("GTV", 30)
    host.click("accept_passing")
    sample.logic.settings.export_folder, sample.logic.settings.export_report = tmp_path, False
    host.enter("slider_IndexValue", 3)
    host.run("correct")
    editing = host.application.widgets["SegmentEditor"].editing
    assert (editing["segment"], editing["segmentation"].GetName()) == ("GTV", "Contours on 30%")
    assert editing["settings"].GetOverwriteMode() == editing["settings"].OverwriteNone
    settings, users = editing["settings"], host.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    settings.SetAndObserveSegmentationNode(users)
    assert settings.GetOverwriteMode() == settings.OverwriteAllSegments
    settings.SetAndObserveSegmentationNode(editing["segmentation"])
    assert settings.GetOverwriteMode() == settings.OverwriteNone
    host.open("MotionTracking")
    assert build.done  # Looking changes nothing.
    moved = true_centre(30) + np.array([6, 0, 0])
    paint_ball(editing, "GTV", moved, 15)
    sample.refresh()
    assert host.widget("corrected").text == "Corrected by you: GTV on 30%."
    assert all(text.startswith("out of date") for text in decisions(host).values())
    assert not host.widget("export").enabled
    host.run("build_model")
    assert len(build.result.summary.computed) < len(build.result.summary.reused) / 4
    assert host.rows("motion")[0]["Contours"] == "1 corrected, 9 drawn"
    assert np.linalg.norm(centre_lps(build.results.find("GTV")) - moved) < 1.5
    assert "GTV on 30%" in host.widget("export_status").text  # Until a validation shows it anew.
    host.run("validate")
    assert host.widget("export").enabled
    worst = host.rows("scores")[0]
    assert (worst["Structure"], worst["Phase"], worst["Check"]) == ("GTV", "30%", "FAIL")
    assert worst["Decision"].startswith("out of date")
    lungs = [text for (name, _), text in decisions(host).items() if name != "GTV"]
    assert sum(text.startswith("accepted") for text in lungs) >= 18
    assert len(slicer.util.getNodesByClass(models.MODEL)) == nodes
    host.click("uncorrect")
    assert editing["settings"].GetOverwriteMode() == editing["settings"].OverwriteAllSegments
    assert build.stale and not build.corrections.changed()


def test_scene_can_be_reviewed_without_its_working_folder(host, sample):
    node, folder = sample.state.parameter_node, sample.logic.scan.work_folder.name
    for key in node.GetParameterNames():
        node.SetParameter(key, node.GetParameter(key).replace(folder, "moved away"))
    host.enter("centre_mm", 1.9)
    host.click_row("scores", 0)
    host.click("accept")
    assert host.rows("scores")[0]["Decision"] == "accepted"
    host.enter("task", TREAT)
    assert "build it again" in host.widget("day_model").text
    host.click("start")
    assert "build it again" in host.widget("live_status").text
