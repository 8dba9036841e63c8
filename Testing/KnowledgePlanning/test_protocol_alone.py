"""From a clinic's spreadsheet to an exported plan and a first library, and the tasks beside it."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest

from anatomyrt.errors import InputError
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.machine_file import read_machine
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.slicer_support.scene import segmentations, volumes
from Testing.host.checks import errors
from Testing.KnowledgePlanning.small_clinic import RECALCULATING, centre, chart, wash
from Testing.planning.small_pelvis import patient

GOALS = """Structure,Goal,Priority,Variation,Definition
PTV,V95% >= 95%,Hard,,GTV + 3 mm
Rectum,Dmean < 3 Gy,Goal,52,
SpinalCord,Dmax <= 4500 cGy,Hard,,
"""


@pytest.fixture
def files(tmp_path):
    """The patient's tumour has a name that says nothing, and she has no PTV."""
    case = patient()
    structures = dict(case.structures)
    structures["Volume 1"] = replace(structures.pop("PTV"), name="Volume 1")
    write_case_folder(tmp_path / "new", replace(case, structures=structures, prescription_gy={}))
    (tmp_path / "goals.csv").write_text(GOALS, encoding="utf-8")
    return tmp_path


def open_goals(host, file):
    host.enter("library_file", file)
    host.enter("table_prescription", "50")
    host.enter("table_fractions", 25)
    host.run("open_library")


def test_a_spreadsheet_leads_to_an_exported_plan_that_recalculates_and_starts_a_library(
    host, files
):
    panel = host.open("KnowledgePlanning")
    logic = panel.logic
    open_goals(host, files / "goals.csv")
    logic.load_patient(files / "new", names={"Volume 1": "GTV"})
    shown = segmentations.structures_of(logic.patient.results.find("Patient contours"))
    assert shown["PTV"].volume_cc > 1.2 * shown["Volume 1"].volume_cc
    logic.match_patient()
    host.enter("new_objective", "Rectum V40Gy <= 30%")
    host.click("add_objective")
    assert [*host.rows("objectives")[0].values()][:3] == ["Rectum", "V40Gy ≤", "30.0 %"]
    assert not host.widget("matches").visible

    host.enter("technique", "VMAT")
    host.enter("arcs", "0:120")
    host.enter("machine", "Millennium 120")
    host.click("push")
    host.run("optimise")
    plan = logic.plan.current
    assert f"1 arc, {plan.mu:.0f} MU" in host.widget("plan_outcome").text
    assert host.rows("beams")[0]["Gantry (°)"] == "0 → 120"
    assert "V40Gy[%]" in [each.metric for each in plan.objectives]
    rectum = [row["Structure"] for row in host.rows("goals")].index("Rectum")
    assert host.rows("goals")[rectum]["Goal"] == "Dmean ≤ 3 Gy, or 52"
    assert host.rows("goals")[rectum]["Automatic"].endswith("variation")
    assert host.tints("goals")[rectum] == "warn"
    host.click("isodoses")
    lines = logic.view.results.find("Right isodoses").GetSegmentation().GetSegmentIDs()
    assert "95% of 50 Gy" in lines and "95% of 50 Gy green" in host.widget("isodose_key").text
    host.click_row("hot_spots", 0)
    assert centre(host, "PatientAxial") == pytest.approx(plan.hot_spots[0].position_mm, abs=0.01)
    host.click_row("made_structures", len(plan.made_structures) - 1)
    helper = segmentations.structures_of(logic.plan.results.find("Ring or derived structure"))
    assert [*helper] == [host.rows("made_structures")[-1]["Structure"]]

    folder = logic.export(files / "out", report=False).folder
    beam = pydicom.dcmread(folder / "dicom" / "RP.dcm").BeamSequence[0]
    assert (beam.BeamType, beam.TreatmentMachineName) == ("DYNAMIC", plan.settings.machine)
    assert beam.BeamLimitingDeviceSequence[-1].NumberOfLeafJawPairs == 60

    assert "1 more plan: the closest anatomy" in host.widget("growth").text
    assert logic.accept_plan(files / "first.library").total == 1
    host.settle()
    assert "2 more plans: objectives from the best of three" in host.widget("growth").text
    assert logic.exported.done

    host.enter("task", RECALCULATING)
    host.enter("recalculation_folder", folder / "dicom")
    host.click("recalculation_report")
    host.run("recalculate")
    found = logic.recalculation.current
    assert found.result.comparison.gamma[0].pass_percent > 99
    assert found.dvhs["PTV"] == pytest.approx(found.planned_dvhs["PTV"], abs=0.5)
    difference = volumes.volume_of(wash(host, "Difference"))
    assert np.abs(difference.values).mean() < 0.1
    host.enter("right", "Gamma")
    assert wash(host, "ComparedAxial").GetName() == "Gamma"
    assert chart(host).GetTitle() == "Recalculated; Planned dashed"
    listed = [row["Structure"] for row in host.rows("recalculated")]
    assert listed.index("SpinalCord") < listed.index("zNear")
    host.enter("linac_machine", "From an RT Plan or a file")
    host.enter("linac_machine_file", folder / "dicom" / "RP.dcm")
    host.enter("linac_machine_copy", files / "linac")
    host.run("linac_save_machine")
    assert logic.settings.chosen_machine == files / "linac.toml"
    assert len(read_machine(files / "linac.toml").boundaries_mm) == 61
    assert logic.plan.stale and logic.recalculation.stale and not errors(panel)
    assert len(logic.open_library(files / "first.library")) == 1


def test_all_mistakes_of_a_spreadsheet_are_listed_and_mended_in_the_table(host, files):
    wrong = GOALS.replace("Dmean < 3 Gy", "Dmeen < 3 Gy").replace("cGy,Hard", "cGy,Urgent")
    (files / "goals.csv").write_text(wrong, encoding="utf-8")
    panel = host.open("KnowledgePlanning")
    host.enter("library_file", files / "goals.csv")
    host.run("open_library")
    assert errors(panel)[0].endswith("under “Fractions”.")
    open_goals(host, files / "goals.csv")
    assert host.tints("protocol_rows") == ["", "bad", "bad"]
    assert len(host.widget("mistakes").text.splitlines()) == 3
    host.edit_cell("protocol_rows", 1, 1, "Dmean < 30 Gy")
    assert host.tints("protocol_rows") == ["", "", "bad"] and not panel.logic.library.done
    host.click_row("protocol_rows", 2)
    host.click("remove_row")
    host.click("add_row")
    host.edit_cell("protocol_rows", 2, 0, "Bladder")
    host.edit_cell("protocol_rows", 2, 1, "V40Gy < 50%")
    host.enter("protocol_fractions", 20)
    host.save_and_reopen_scene(files / "edited.mrb")
    host.enter("protocol_copy", files / "ours")
    host.click("save_protocol")
    saved = read_protocol(files / "ours.toml")
    assert [organ.name for organ in saved.organs] == ["Rectum", "Bladder"]
    assert (saved.targets[0].dose_gy, saved.fractions) == (50, 20)
    assert (files / "goals.csv").read_text(encoding="utf-8") == wrong
    with pytest.raises(InputError, match="in 2 places"):
        panel.logic.open_protocol(files / "goals.csv", 50, 25)
    host.enter("goals_from", "prostate")
    assert host.rows("protocol_rows") == []
    host.run("open_library")
    assert panel.logic.library.table.fractions == read_protocol("prostate").fractions


def test_a_finished_plan_is_checked_with_no_match_until_the_goals_change(host, files):
    logic = host.open("KnowledgePlanning").logic
    table = logic.open_protocol(files / "goals.csv", 50, 25)
    logic.load_patient(files / "new", names={"Volume 1": "GTV"})
    assert logic.check_plan().hard_limits_met
    host.settle()
    assert host.tints("checked_goals") == ["warn", "good", "good"]
    logic.edit_protocol([*table.rows[:2], replace(table.rows[2], goal="Dmax <= 20 Gy")])
    host.settle()
    assert logic.patient.stale and host.rows("checked_goals") == []
    logic.load_patient()
    assert logic.check_plan().hard_limits == "failed"

    before = logic.match_patient().objectives
    with pytest.raises(InputError):
        logic.add_objective("Heart Dmean < 5 Gy")
    added = logic.add_objective("Rectum V40Gy <= 30%").objectives[-1]
    assert logic.override(added.key, None).objectives == before
    accepted = logic.accept_plan(files / "first.library", clinical=True)
    assert accepted.is_new and accepted.prescription == "PTV 50 Gy in 25 fractions"
    logic.open_library(files / "first.library")
    logic.load_patient(files / "new")
    with pytest.raises(InputError, match="keeps its own protocol"):
        logic.edit_protocol(table.rows)
    assert not logic.accept_plan(clinical=True).is_new and logic.patient.done
