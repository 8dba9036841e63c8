"""The whole job from the Python console, with no widget."""

from dataclasses import replace
from pathlib import Path

import pytest

from anatomyrt.errors import InputError
from anatomyrt.io.cases import read_case
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.planning.prediction import model
from anatomyrt.slicer_support.scene import segmentations, volumes
from Testing.host.checks import RED, errors, pixels_of
from Testing.KnowledgePlanning.small_clinic import (
    CHECKING,
    KEEPING,
    PLANNING,
    chart,
    exported_values,
    series,
    wash,
    write_clinic,
)
from Testing.planning import cohort
from Testing.planning.small_pelvis import patient

CORD = "SpinalCord Dmax"


@pytest.fixture
def logic(host, tmp_path):
    write_clinic(tmp_path)
    logic = host.application.load_module("KnowledgePlanning").KnowledgePlanningLogic()
    logic.settings.work_folder = tmp_path / "work"
    added = logic.add_plans(*(str(tmp_path / n) for n in ("small.library", "plans", "small.toml")))
    assert added.added == ["p1", "p2", "p3"]
    return logic


@pytest.fixture
def matched(logic, tmp_path):
    logic.load_patient(tmp_path / "new")
    logic.match_patient()
    return logic


def result_nodes(logic):
    return {stage.key: sorted(stage.results.names()) for stage in logic.view.later}


def test_the_whole_job_needs_no_widget_and_a_panel_then_shows_it(host, logic, tmp_path):
    assert logic.match() is None
    assert logic.load_patient(str(tmp_path / "new")).prescription_gy == {"PTV": 50}
    first, _, last = (row.case for row in logic.match_patient().ranking)
    assert first not in logic.reject(first, "gas").chosen["Rectum"]
    logic.pin(last)
    logic.override(CORD, 43)
    plan, check = logic.optimise(segments=4), logic.check_plan()
    folder = logic.export(tmp_path / "out", "Eclipse", report=False).folder
    assert not host.application.widgets

    assert logic.match()["review"]["rejected"] == {first: "gas"}
    assert plan.hard_limits_met and check.case == "new"
    assert 43 in exported_values(folder, "SpinalCord")
    shown = volumes.volume_of(logic.plan.results.find("Automatic dose"))
    exported = read_case(folder / "dicom").dose
    assert exported.values.max() == pytest.approx(shown.values.max(), abs=0.01)

    panel = host.open("KnowledgePlanning")
    assert all(step.stage.done for step in panel.steps.values() if step.number)
    assert [row["Status"] for row in host.rows("matches")] == ["rejected", "used", "pinned"]
    assert len(host.rows("goals")) == len(plan.goals)
    assert str(folder) in host.widget("export_summary").text
    host.enter("right", "Match")
    assert len(pixels_of(host.view("ComparedAxial"), RED)) > 50
    host.enter("task", CHECKING)
    assert check.verdict in host.widget("check_outcome").text
    assert [step.key for step in panel.steps.values() if step.number][-1] == "check"
    assert wash(host, "PatientAxial").GetName() == "Checked dose"


def test_the_buttons_leave_the_same_nodes_and_state(host, matched, tmp_path):
    nodes, fingerprint = result_nodes(matched), matched.matches.fingerprint
    objectives = matched.match().objectives
    for stage in matched.view.later[1:]:
        stage.discard()
    panel = host.open("KnowledgePlanning")
    host.run("load_patient")
    host.run("match")
    assert (result_nodes(panel.logic), panel.logic.matches.fingerprint) == (nodes, fingerprint)
    assert panel.logic.match().objectives == objectives


def test_an_open_panel_follows_the_console(host, logic, tmp_path):
    host.open("KnowledgePlanning")
    write_case_folder(tmp_path / "p0", replace(patient(), synthetic=True))
    logic.load_patient(tmp_path / "p0")
    best = logic.match_patient().ranking[0].case
    logic.reject(best)
    host.settle()
    assert host.widget("patient_case").text == "Patient p0: 25 fractions. A synthetic phantom."
    assert host.rows("matches")[0]["Status"] == "rejected"
    assert len(pixels_of(host.view("ComparedAxial"), RED)) > 50
    logic.undo(best)
    host.settle()
    assert host.rows("matches")[0]["Status"] == "used"


def test_a_step_out_of_order_or_a_wrong_decision_is_refused(logic, tmp_path):
    with pytest.raises(InputError, match="Load the patient"):
        logic.match_patient()
    logic.load_patient(tmp_path / "new")
    with pytest.raises(InputError, match="match the patient"):
        logic.reject("p1")
    before = logic.match_patient()
    for wrong, why in (
        (lambda: logic.pin("p9"), "not among the top matches"),
        (lambda: logic.override("Heart Dmean", 1), "no objective"),
        (lambda: logic.override("Heart Dmean", None), "no objective"),
        (lambda: logic.override(CORD, 60), "beyond the hard limit"),
        (lambda: logic.check_plan(fractions=28), "with `sum_plans`"),
        (lambda: logic.export(tmp_path / "out"), "Optimise first"),
    ):
        with pytest.raises(InputError, match=why):
            wrong()
    assert logic.match() == before


def test_a_hint_names_an_argument_that_mends_it(host, logic):
    node = host.scene.AddNewNodeByClass(segmentations.SEGMENTATION, "Contours")
    structures = patient().structures.items()
    renamed = [replace(s, name="Volume 1") if n == "PTV" else s for n, s in structures]
    segmentations.set_structures(node, renamed)
    with pytest.raises(InputError, match="with `prescription_gy`"):
        logic.load_patient(node)
    logic.load_patient(prescription_gy={"Volume 1": 50})
    assert logic.match_patient().prescription_gy == {"Volume 1": 50}


def test_arguments_hold_for_their_own_patient_only(logic, tmp_path):
    for seed in (4, 5):
        write_case_folder(tmp_path / str(seed), patient(seed))
    assert logic.load_patient(tmp_path / "new", fractions=28).fractions == 28
    assert logic.load_patient(tmp_path / "4", fractions=28).fractions == 28
    logic.settings.update(densities={"Rectum": 0.2}, patient_id="123")
    assert logic.load_patient(tmp_path / "5").fractions == 25
    assert (logic.settings.densities, logic.settings.patient_id) == ("", "")


def test_densities_reach_the_dose_and_outdate_the_plan(host, matched):
    matched.optimise(segments=4)
    panel = host.open("KnowledgePlanning")
    host.enter("densities", "Bladder=25")
    assert panel.logic.plan.stale
    host.run("optimise")
    assert errors(panel)[0].endswith("under “Densities” in Options.")
    host.enter("densities", "PTV = 3,7")
    host.run("optimise")
    assert "PTV is assigned a relative electron density of 3.7" in host.widget("plan_notes").text
    matched.settings.recalculation_report = False
    exported = matched.plan.current.folder / "dicom"
    as_water = matched.recalculate(exported, densities={"PTV": 1}).result.structures["PTV"]
    assert as_water.recalculated["Dmean"] > 1.02 * as_water.planned["Dmean"]


def test_the_patient_id_reaches_the_script(host, matched, tmp_path):
    matched.settings.update(export_folder=tmp_path / "out", export_plan=False, export_report=False)
    panel = host.open("KnowledgePlanning")
    host.enter("system", "Pinnacle")
    host.run("export")
    assert "Patient ID" in host.widget("export_summary").text
    host.enter("patient_id", " MRN-0042 ")
    host.run("export")
    assert "Patient ID" not in host.widget("export_summary").text
    (script,) = panel.logic.exported.result.folder.glob("objectives-pinnacle.*")
    assert '"#MRN-0042"' in script.read_text(encoding="utf-8")


def test_a_withheld_prediction_can_be_chosen_and_has_no_band(host, tmp_path, monkeypatch):
    monkeypatch.setattr(model, "QUICK", model.QUICK._replace(steps=100))
    library = cohort.build(tmp_path, map(cohort.patient, range(20)))
    case = cohort.patient(100)
    cord = case.structures["SpinalCord"].shifted((0, -40, -10))
    write_case_folder(tmp_path / "new", cohort.with_structures(case, cord))
    logic = host.open("KnowledgePlanning").logic
    logic.open_library(library)
    logic.load_patient(tmp_path / "new")
    assert "SpinalCord" in logic.match_patient().withheld
    host.settle()
    host.enter("structure", "SpinalCord")
    assert chart(host).GetTitle() == "SpinalCord: prediction withheld"
    assert [line.GetName() for line in series(host)] == ["Match"]
    assert "withheld" in host.widget("verdict").text
    assert "good" not in host.tints("objectives")


def test_a_library_is_audited_and_replanned_from_the_panel(host, logic):
    panel = host.open("KnowledgePlanning")
    host.enter("task", KEEPING)
    host.run("audit")
    assert not errors(panel) and Path(host.browser.opened[0]).is_file()
    host.run("improve")
    assert not errors(panel) and panel.logic.library.done


def test_a_librarys_protocol_changes_only_once_the_edits_are_stored(host, matched):
    def cord():
        return next(row.value for row in matched.match().objectives if row.key == CORD)

    panel = host.open("KnowledgePlanning")
    row = [row["Goal"] for row in host.rows("protocol_rows")].index("Dmax <= 44")
    host.enter("task", KEEPING)
    host.edit_cell("protocol_rows", row, 1, "Dmax <= 40 cc")
    assert not host.widget("store_protocol").enabled
    host.edit_cell("protocol_rows", row, 1, "Dmax <= 40")
    host.enter("task", PLANNING)
    assert host.rows("protocol_rows")[row]["Goal"] == "Dmax <= 44" and matched.matches.done
    host.enter("task", KEEPING)
    matched.store_protocol()
    assert matched.matches.stale and len(matched.library.cases) == 3
    matched.match_patient()
    assert cord() == 40 and not errors(panel)
