"""A scene that version 0.1 saved after every step. `format-1.scene` is never regenerated.

It holds the module's parameters, the match in its working folder, and the tables that it showed.
"""

import hashlib
import json
from pathlib import Path

import pytest

from anatomyrt.workflows.planning.library import add_cases
from Testing.host.checks import errors
from Testing.KnowledgePlanning.small_clinic import write_clinic

SAVED = json.loads(Path(__file__).with_name("format-1.scene").read_bytes())
OVERRIDES = {"SpinalCord Dmax": 43.0}
RETITLED = {"Prescription (Gy)": "Gy"}


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def moved_to(folder, overrides):
    """The parameters, with the fingerprints that version 0.1 would give them in this folder."""
    text = json.dumps(SAVED["parameters"]).replace("ROOT", folder.as_posix())
    saved = json.loads(text)
    file, new = folder / "small.library", folder / "new"
    files = [(f, (f.stat().st_size, f.stat().st_mtime_ns)) for f in sorted(new.iterdir())]
    source = digest((new, None), *files)
    library = digest([file, saved["library.contents"]], [])
    reading = {"names": {}, "prescription_gy": {}, "fractions": None, "plan": None}
    patient = digest([source, file, reading], [])
    search = dict.fromkeys(["only_position", "only_technique", "only_prescription_gy"])
    match = digest(search | {"computed": False, "exhaustive": False}, [library, patient])
    rejected = dict.fromkeys(saved["match.decisions"], "gas")
    review = {"rejected": rejected, "pinned": {}, "overrides": overrides}
    review |= {"rule": "default", "combined": False}
    plan = digest([review, "", 4, False], [match])
    export = digest([review, plan, ""], [match])
    for stage, fingerprint in zip(
        ("library", "patient", "match", "plan", "export"),
        (library, patient, match, plan, export),
        strict=True,
    ):
        saved[f"{stage}.fingerprint"] = fingerprint
    saved["patient.tables"]["source"] = saved["patient.settings"]["source"] = source
    for decision in [*saved["match.decisions"].values(), *saved["match.overrides"].values()]:
        decision[-1] = patient
    for key, value in overrides.items():
        saved["match.overrides"][key][0] = repr(value)
    return saved


@pytest.fixture
def reopen(host, tmp_path):
    def reopen(overrides):
        write_clinic(tmp_path)
        add_cases(
            tmp_path / "small.library", [tmp_path / "plans"], tmp_path / "small.toml", workers=1
        )
        saved = moved_to(tmp_path, overrides)
        (match := Path(saved["match.result"]["file"])).parent.mkdir(parents=True)
        match.write_text(json.dumps(SAVED["match.json"]), encoding="utf-8")
        panel = host.open("KnowledgePlanning")
        for key, value in saved.items():
            panel.state[key] = value
        assert panel.logic.match().review.rule == "default"
        host.settle()
        return panel

    return reopen


def test_it_opens_with_every_step_table_and_decision(host, reopen):
    panel = reopen(OVERRIDES)
    assert [step.stage.done for step in panel.steps.values() if step.number] == [True] * 5
    assert not errors(panel)
    for table in ("cases", "rejected", "plan_files", "structures", "patient_files", "goals"):
        shown, saved = host.rows(table), SAVED["tables"][table]
        if table == "cases":
            saved = [{RETITLED.get(title, title): row[title] for title in row} for row in saved]
        assert sorted(map(str, shown)) == sorted(map(str, saved))
    for table, column in (("matches", "Status"), ("matches", "Target"), ("objectives", "Value")):
        assert [r[column] for r in host.rows(table)] == [r[column] for r in SAVED["tables"][table]]
    assert panel.logic.match().review.overrides == OVERRIDES


def test_its_plan_claims_no_pass_and_is_made_again_before_export(host, reopen):
    logic = reopen(OVERRIDES).logic
    assert not logic.plan.result.hard_limits_met
    assert "optimise again" in host.widget("plan_outcome").text
    assert not host.widget("export").enabled
    logic.optimise()
    assert (logic.export().folder / "dicom" / "RP.dcm").is_file()


def test_its_override_beyond_a_hard_limit_is_withdrawn_with_the_plan_made_by_it(host, reopen):
    panel = reopen({"SpinalCord Dmax": 60.0})
    (message,) = errors(panel)
    assert "withdrawn" in message and "beyond the hard limit" in message
    cord = next(row for row in host.rows("objectives") if row["Structure"] == "SpinalCord")
    assert (cord["Value"], cord["From"]) == ("44.0 Gy", "protocol")
    assert panel.logic.matches.done and panel.logic.match().review.rejected
    assert panel.logic.plan.stale
