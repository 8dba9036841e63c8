"""The walk on the sample. It runs once, as the module's self-test; each test reopens its scene."""

import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import slicer

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.polydata import from_polydata
from anatomyrt.geometry.rasterise import surface_mask
from anatomyrt.geometry.surface import Surface
from anatomyrt.io.cases import read_case
from anatomyrt.io.images import read_volume
from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.scene import models, segmentations, volumes
from Testing.host.checks import RED, errors, pixels_of
from Testing.host.driver import Host
from Testing.installed_demo import installed_demo
from Testing.KnowledgePlanning.small_clinic import (
    CHECKING,
    centre,
    chart,
    exported_values,
    series,
    wash,
    write_too_hot,
)

SAMPLE = "Synthetic cervix"
ISODOSE_YELLOW = (255, 204, 51)


@pytest.fixture(scope="module")
def saved_scene(application, tmp_path_factory):
    host, path = Host(application), tmp_path_factory.mktemp("sample") / "scene.mrb"
    made = installed_demo(tmp_path_factory) / "demo" / "planning" / "phantoms"
    unused = shutil.ignore_patterns("past plans")
    shutil.copytree(made, desktop.sample_folder(SAMPLE), ignore=unused)
    try:
        host.open("KnowledgePlanning")
        sys.modules[
            "KnowledgePlanning"
        ].KnowledgePlanningTest().test_sample_is_matched_and_planned()
        assert host.scene.WriteToMRB(str(path))
    finally:
        host.finish()
    return path


@pytest.fixture
def panel(saved_scene, host):
    panel = host.open("KnowledgePlanning")
    assert host.scene.ReadFromMRB(str(saved_scene), True)
    host.settle()
    return panel


def rectum(panel):
    return next(r for r in panel.logic.match()["objectives"] if r["structure"] == "Rectum")


def row_of(host, table, column, text):
    return [row[column] for row in host.rows(table)].index(text)


def test_the_selected_match_lies_over_the_patient_with_the_dice_in_its_row(host, panel):
    assert [step.stage.done for step in panel.steps.values() if step.number] == [True] * 4 + [False]
    assert len(host.rows("matches")) == 20
    patient = panel.logic.patient.results.find("Patient contours")
    target = segmentations.structures_of(patient)["PTV"]
    grid, pictures = target.shape.padded(12).grid, []
    for row in (0, 19):
        host.click_row("matches", row)
        overlay = panel.logic.matches.results.find("Match contours")
        mesh = overlay.GetClosedSurfaceInternalRepresentation("PTV")
        outline = Surface(models.points_of(mesh, np.eye(4)), from_polydata(mesh).triangles)
        hers, its = target.mask(grid), surface_mask(outline, grid)
        dice = 2 * (hers & its).sum() / (hers.sum() + its.sum())
        assert dice == pytest.approx(float(host.rows("matches")[row]["Target"]), abs=0.03)
        pictures.append(host.view("Difference"))
        assert len(pixels_of(pictures[-1], RED)) > 50
        assert len(pixels_of(host.view("ComparedAxial"), RED)) > 50
    assert (pictures[0] != pictures[1]).any(axis=-1).mean() > 0.005
    assert volumes.is_dose(panel.logic.matches.results.find("Match dose"))
    names = [node.GetName() for node in slicer.util.getNodesByClass(segmentations.SEGMENTATION)]
    assert sorted(names) == ["Match contours", "Patient contours"]


def test_the_predicted_dose_follows_a_rejection_and_agrees_with_its_dvhs(host, panel):
    def shown(tag):
        dose = volumes.volume_of(wash(host, tag))
        return Volume(dose.grid, dose.values.copy())

    logic = panel.logic
    contours = read_case(logic.patient.current.path, ct=False, dose=False).structures
    host.click_row("matches", row_of(host, "matches", "Match", rectum(panel)["cases"][0]))
    before = shown("PatientAxial")
    host.click("reject")
    assert not panel.busy
    predicted, matched, difference = map(shown, ("PatientAxial", "ComparedAxial", "Difference"))
    assert np.abs(predicted.values - before.values).max() > 0.01
    mean = logic.match().predictions["Rectum"]["Dmean"].expected
    assert compute_dvh(contours["Rectum"], predicted).metric("Dmean") == pytest.approx(
        mean, abs=0.5
    )
    points = predicted.grid.centres(contours["PTV"].mask(predicted.grid))[::50]
    expected = matched.sample(points) - predicted.sample(points)
    np.testing.assert_allclose(difference.sample(points), expected, atol=0.01)
    display = wash(host, "Difference").GetDisplayNode()
    assert (display.GetWindowLevelMin(), display.GetWindowLevelMax()) == (-12, 12)
    assert len(pixels_of(host.view("Difference")[:, -40:], (0, 64, 255))) > 20  # The legend.
    host.assert_fits()
    host.enter("right", "Uncertainty")
    assert 0 < np.median(shown("ComparedAxial").sample(points)) < 5
    assert not logic.view.results.find("Difference")


def test_a_check_finds_where_a_plan_is_too_hot_and_goes_there(host, panel, tmp_path):
    middle = write_too_hot(panel.logic.patient.current.path, tmp_path / "hot")
    host.enter("task", CHECKING)
    panel.logic.load_patient(tmp_path / "hot")
    host.run("check")
    assert host.widget("check_outcome").text.startswith("Clinical plan, PTV 50 Gy in 25 fractions")
    assert "Femur_Head_L" in host.rows("hotter")[0]["Hotter than predicted in"]
    host.click_row("hotter", 0)
    place = centre(host, "Difference")
    assert np.linalg.norm(place - middle) < 25
    assert volumes.volume_of(wash(host, "Difference")).sample(place) > 25
    host.assert_fits()


def test_doses_side_by_side_share_a_scale_that_reaches_a_peak(host, panel):
    from KnowledgePlanningLib.scene.case_nodes import set_dose

    plan = panel.logic.plan
    dose = volumes.volume_of(plan.results.find("Automatic dose"))
    set_dose(plan.results, "Automatic dose", Volume(dose.grid, 1.5 * dose.values), 50)
    plan.show()
    tops = {
        wash(host, v).GetDisplayNode().GetWindowLevelMax()
        for v in ("PatientAxial", "ComparedAxial")
    }
    assert len(tops) == 1 and tops.pop() >= 1.5 * plan.current.highest_gy


def test_decisions_move_the_objectives_lapse_the_plan_and_survive_saving(host, panel, tmp_path):
    before = rectum(panel)
    source = before["cases"][0]
    host.click_row("matches", row_of(host, "matches", "Match", source))
    host.enter("reason", "<b>gas</b>")
    host.press("matches", "R")
    assert source not in rectum(panel)["cases"]
    assert rectum(panel)["default"] != before["default"]
    assert panel.logic.plan.stale
    host.click_row("matches", 19)
    host.click("pin")
    host.edit_cell("objectives", row_of(host, "objectives", "Structure", "Bladder"), 2, "33,5 %")
    host.save_and_reopen_scene(tmp_path / "reviewed.mrb")
    statuses = {row["Match"]: row["Status"] for row in host.rows("matches")}
    assert statuses[source] == "rejected"
    assert list(statuses)[19] in rectum(panel)["cases"]
    assert panel.logic.match()["review"]["rejected"] == {source: "<b>gas</b>"}
    bladder = host.rows("objectives")[row_of(host, "objectives", "Structure", "Bladder")]
    assert (bladder["Value"], bladder["From"]) == ("33.5 %", "you")


def test_an_impossible_override_is_refused_and_changes_nothing(host, panel):
    before = host.rows("objectives")
    host.edit_cell("objectives", 0, 2, "140")
    assert "from 0 to 100" in errors(panel)[0]
    assert host.rows("objectives") == before
    assert panel.logic.plan.done


def test_the_source_of_the_objectives_can_be_chosen(host, panel):
    host.enter("rule", "Mimic the predicted 3D dose")
    assert panel.logic.match().review.rule == "mimic" and panel.logic.plan.stale
    host.enter("rule", "From the best of three matches")
    row = rectum(panel)
    assert row["value"] == min(max(min(row["achieved"].values()), row["forced"]), row["protocol"])


def test_the_plan_shows_isodoses_and_goals_beside_the_clinical_plan(host, panel):
    assert wash(host, "PatientAxial").GetName() == "Predicted dose"
    row = row_of(host, "goals", "Goal", "V50Gy ≥ 96 % (hard)")
    host.click_row("goals", row)
    assert host.rows("goals")[row]["Automatic"].endswith("✓")
    names = [line.GetName() for line in series(host)]
    assert (chart(host).GetTitle(), names) == ("PTV", ["80% band", "Predicted", "Automatic"])
    assert chart(host).GetXAxisRange()[1] < 1.1 * panel.logic.plan.current.highest_gy
    host.assert_fits()
    host.enter("left", "Clinical plan")
    host.click("isodoses")
    for view in ("PatientAxial", "ComparedAxial"):
        assert len(pixels_of(host.view(view), ISODOSE_YELLOW)) > 100
    host.enter("structure", "All DVHs")
    contours = panel.logic.patient.results.find("Patient contours").GetSegmentation()
    named = [line for line in series(host) if line.GetName()]
    assert len(named) == contours.GetNumberOfSegments()
    for line in named:
        drawn = contours.GetSegment(line.GetName()).GetColor()
        assert line.GetColor() == pytest.approx(drawn, abs=0.01)


def test_export_holds_the_objectives_the_plan_and_the_report(host, panel, tmp_path):
    host.enter("export_folder", tmp_path)
    host.enter("reviewer", "<Physicist>")
    host.enter("system", "Eclipse")
    host.click("export_prediction")
    host.run("export")
    assert not errors(panel)
    (folder,) = tmp_path.iterdir()
    assert rectum(panel)["value"] == pytest.approx(exported_values(folder, "Rectum")[0], abs=1e-3)
    template = ElementTree.parse(folder / "objectives-eclipse.xml")
    assert "Rectum" in {each.get("ID") for each in template.iter("ObjectivesOneStructure")}
    shown = volumes.volume_of(panel.logic.plan.results.find("Automatic dose"))
    exported = read_case(folder / "dicom").dose.resampled(shown.grid)
    np.testing.assert_allclose(exported.values, shown.values, atol=0.01)
    predicted = volumes.volume_of(wash(host, "PatientAxial"))
    exported = read_volume(folder / "prediction" / "dose.nrrd").resampled(predicted.grid)
    np.testing.assert_allclose(exported.values, predicted.values, atol=0.01)
    host.click("open_report")
    assert "&lt;Physicist&gt;" in Path(host.browser.opened[0]).read_text(encoding="utf-8")
    assert panel.logic.exported.done
    host.enter("technique", "VMAT")
    assert panel.logic.exported.stale


def test_a_new_prescription_lapses_the_match_and_its_decisions(host, panel):
    host.click_row("matches", 0)
    host.click("reject")
    host.edit_cell("structures", 0, 3, "48")
    assert all(panel.steps[key].stage.stale for key in ("patient", "match", "plan"))
    assert host.rows("matches")[0]["Status"] == "was rejected (out of date)"
    assert not host.widget("optimise").enabled
    assert not host.widget("export").enabled


def test_closing_the_scene_in_mid_plan_leaves_nothing(host, panel):
    host.enter("segments", 6)
    host.click("optimise")
    host.wait_until(lambda: series(host)[-1].GetName().startswith("Round") or not panel.busy)
    assert series(host)[-1].GetName().startswith("Round")
    host.close_scene()
    assert not panel.busy
    for node_class in (segmentations.SEGMENTATION, volumes.VOLUME, "vtkMRMLPlotChartNode"):
        assert not slicer.util.getNodesByClass(node_class)
    assert host.rows("goals") == []
