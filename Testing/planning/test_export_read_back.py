"""Exports with their helper structures, and whether they steer our optimiser to the goals."""

import csv
from dataclasses import replace

import pytest

from anatomyrt.io.cases import read_case
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.objectives.export import SUFFIXES
from anatomyrt.planning.autoplan.export_terms import short_names
from anatomyrt.planning.autoplan.problem import dvhs_of
from anatomyrt.planning.case import Case
from anatomyrt.planning.verdicts import judge_goals
from anatomyrt.workflows.planning.auto import PlanOutputs, plan_case
from anatomyrt.workflows.planning.export import export_objectives, export_review
from anatomyrt.workflows.planning.match import match_cases
from Testing.planning import read_back
from Testing.planning.small_pelvis import blob

BOOSTED = """
name = "boosted"
fractions = 25
[structures]
PTV45_less_the_boost = "PTV45 - (PTV55 + 10 mm)"
[targets.PTV55]
dose_gy = 55
hard_limits = ["D98% >= 95%", "Dmax <= 107%"]
[targets.PTV45]
dose_gy = 45
hard_limits = ["V95% >= 95%"]
[organs.PTV45_less_the_boost]
level = "PTV45"
goals = ["D2% <= 107%"]
[organs.Rectum]
goals = ["V40Gy <= 10%", "Dmean <= 18 Gy", "CV20Gy >= 55%"]
[organs.Bladder]
goals = ["gEUD(a=8) <= 30 Gy"]
"""


def boosted_patient():
    structures = [
        blob("PTV45", (0, 0, 0), (34, 22, 20)),
        blob("PTV55", (20, 0, 0), (10, 10, 10)),
        blob("Rectum", (0, 32, 0), (12, 12, 28)),
        blob("Bladder", (0, -38, 0), (20, 16, 16)),
        blob("Body", (0, 0, 0), (80, 70, 1e4)),
    ]
    return Case("p", {each.name: each for each in structures}, position="HFS")


def matched(folder, protocol=BOOSTED):
    (folder / "protocol.toml").write_text(protocol)
    write_case_folder(folder / "case", boosted_patient())
    return match_cases(
        folder / "protocol.toml", folder / "case", output=folder / "match", report=False
    ).cases[0]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("exports")
    match = matched(home)
    export_review(home / "match", home / "case", home / "out", list(SUFFIXES), report=False)
    return home, match, read_case(home / "out/objectives-structures", dose=False)


def exported(home, format):
    stem = "objectives" if format in ("csv", "json") else f"objectives-{format}"
    return home / "out" / (stem + SUFFIXES[format])


def rows_of(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


@pytest.mark.parametrize("format", ["eclipse", "raystation", "pinnacle"])
def test_an_export_alone_meets_the_goals(home, format):
    home, match, case = home
    dose = read_back.optimised(exported(home, format), format, case).dose
    structures = case.structures | {"PTV45_less_the_boost": case.structures["PTV45_less_the_b"]}
    dvhs = dvhs_of({name: structures[name] for name in match.volumes_cc}, dose)
    judged = judge_goals(match.roles(), dvhs)
    assert [(str(goal), goal.achieved) for goal in judged.goals if not goal.passed] == []
    assert len(judged.goals) == 8


@pytest.mark.parametrize(
    ("table", "script"), [("csv", "raystation"), ("json", "raystation"), ("monaco", "pinnacle")]
)
def test_a_table_asks_for_the_same_as_a_script(home, table, script):
    home, _, case = home
    one, other = (read_back.read(exported(home, f), f, case.structures) for f in (table, script))
    assert one[:2] == other[:2] == ({"PTV55": 55, "PTV45": 45}, 25)
    for ours, theirs in zip([*one[2], one[3]], [*other[2], other[3]], strict=True):
        assert ours is theirs or replace(ours, weight=theirs.weight) == theirs
        assert ours is theirs or ours.weight == pytest.approx(theirs.weight, rel=1e-4)


def test_nothing_holds_down_the_boost(home, tmp_path):
    home, match, case = home
    boost = case.structures["PTV55"].sample(500)[0]
    _, _, objectives, _ = read_back.read(exported(home, "csv"), "csv", case.structures)
    low = {o.structure for o in objectives if o.sense != ">=" and o.dose_gy < 52.25}
    assert {"zPTV45_Only", "zRing_Near_45", "zTissue"} <= {o.structure for o in objectives}
    assert [n for n in low if case.structures[n].contains(boost).mean() > 0.01] == []

    alone = export_objectives(match, "csv", tmp_path / "alone.csv")
    rows = rows_of(tmp_path / "alone.csv")
    assert {row["type"] for row in rows if row["structure"] == "PTV45"} == {"min_dose", "min_dvh"}
    assert any("Not exported: the objective PTV45 Dmax" in note for note in alone.notes)
    assert alone.structures is None


def test_priorities_are_those_of_real_eclipse_templates(home):
    root = read_back.ElementTree.parse(exported(home[0], "eclipse"))
    priorities = {
        each.get("ID"): [int(p.text) for p in each.iter("Priority")]
        for each in root.iter("ObjectivesOneStructure")
    }
    assert 100 <= max(priorities["PTV55"]) <= 125
    assert 20 <= min(priorities["Rectum"]) <= max(priorities["Rectum"]) <= 110
    assert 80 <= int(root.findtext("Helios/NormalTissueObjective/Priority")) <= 125


def test_every_kind_of_goal_is_exported_or_named(tmp_path):
    goals = {
        "PTV55": "CI <= 1.3, PCI >= 0.7, GI <= 9, R50% <= 9, D2cm <= 85%, HI <= 0.1,"
        " Dmax at least 101%,"
        " Dmin <= 100%, Dmedian >= 99%, GI >= 2, CI_RTOG >= 0.9",
        "Rectum": "DC5cc <= 20 Gy, D2cc <= 60 EQD2Gy(3), Dmean at least 1 Gy, CV10Gy >= 700 cc",
    }
    listed = {name: str(text.split(", ")) for name, text in goals.items()}
    protocol = (
        f'name = "all"\nfractions = 25\n[targets.PTV55]\ndose_gy = 55\ngoals = {listed["PTV55"]}\n'
        '[targets.PTV45]\ndose_gy = 45\ngoals = ["D95% >= 95%", "Dmax <= 107%"]\n'
        f'[organs.Rectum]\ngoals = {listed["Rectum"]}\n[organs.Liver]\ngoals = ["Dmean <= 9 Gy"]'
    )
    match = matched(tmp_path, protocol)
    for case, count in (tmp_path / "case", 4), (None, 9):
        notes = export_objectives(match, "csv", tmp_path / "o.csv", case=case).notes
        named = [note for note in notes if note.startswith("Not exported: the goal")]
        rows = [row for row in rows_of(tmp_path / "o.csv") if row["source"] == "goal"]
        kept = {(row["metric"], float(row["value"])) for row in rows}
        for goal in (*match.goals, *match.scope.missing_goals):
            is_named = any(f"{goal.structure} {goal}," in note for note in named)
            assert is_named != ((goal.metric, goal.value) in kept), goal
        assert len(named) == count
        assert not any(r["structure"] == "PTV45" and r["type"] == "max_dose" for r in rows)


def test_an_added_objective_is_exported_and_an_edited_structure_set_is_kept(cli, tmp_path):
    matched(tmp_path)
    cli("plan", "review", tmp_path / "match", "--add", "Bladder V30Gy < 12%, weight 70")
    refusal = cli.error("plan", "review", tmp_path / "match", "--add", "PTV55 Dmax >= 60 Gy")
    assert "Dmax takes <=" in refusal
    export = "plan", "export", tmp_path / "match", "--case", tmp_path / "case", "--format", "csv"
    result = cli(*export, "-o", tmp_path / "o.csv")
    (row,) = (row for row in rows_of(tmp_path / "o.csv") if row["source"] == "override")
    assert [float(row[key]) for key in ("dose_gy", "volume_percent", "weight")] == [30, 12, 70]
    assert result["structures"] == str(tmp_path / "o-structures/RS.dcm")
    (tmp_path / "o-structures/RS.dcm").write_text("Mine")
    assert "not replaced" in cli.error(*export, "-o", tmp_path / "o.csv")


def test_a_plans_folder_exports_its_helpers_and_starts_a_library(cli, home, tmp_path):
    home, protocol, quiet = home[0], home[0] / "protocol.toml", PlanOutputs(report=False)
    plan = plan_case(protocol, home / "case", tmp_path / "plan", outputs=quiet)
    named = {row["structure"] for row in rows_of(tmp_path / "plan/objectives.csv")}
    assert plan.made_structures.keys() <= named <= {*read_case(tmp_path / "plan/dicom").structures}
    result = export_objectives(tmp_path / "plan", "eclipse", tmp_path / "o.xml")
    names = read_case(result.structures, dose=False).structures
    assert names.keys() == read_case(home / "out/objectives-structures").structures.keys()
    assert read_back.read(tmp_path / "o.xml", "eclipse", names)

    out = tmp_path / "out"
    export_review(tmp_path / "plan", home / "case", out, planned=tmp_path / "plan", report=False)
    cli("library", "add", tmp_path / "library", out, "--protocol", protocol, "--workers", 1)
    (case,) = cli("library", "list", tmp_path / "library")["cases"]
    assert case["prescription_gy"] == {"PTV55": 55, "PTV45": 45}


def test_long_names_are_shortened_without_a_clash():
    made = ["PTV45 - (PTV55 + 10 mm)", "Lungs_less_the_ITV_1", "Lungs_less_the_ITV_2", "zRing"]
    assert list(short_names(made, [*made, "ptv45-ptv55+10"]).values()) == [
        "PTV45-PTV55+10~2",
        "Lungs_less_the_I",
        "Lungs_less_the~2",
    ]
