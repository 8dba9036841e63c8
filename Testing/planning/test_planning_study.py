from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.dose.dvh.goals import Goal
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.errors import InputError
from anatomyrt.io.cases import read_case
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.phantoms.pelvis import pelvis_case
from anatomyrt.phantoms.pelvis.plans import PLANNED_NOTE, SHIPPED_CASES, template_plan
from anatomyrt.planning.autoplan.comparison import compacted, judge_replan
from anatomyrt.planning.autoplan.rounds import Schedule
from anatomyrt.planning.autoplan.study import ARMS, BASELINE, MEASURES, measure, quality, table_4
from anatomyrt.planning.autoplan.study.rules import compare_arms
from anatomyrt.planning.roles import apply_protocol
from anatomyrt.workflows.planning import study
from anatomyrt.workflows.planning.study import quality as quality_workflow
from Testing.planning.cohort import rescaled
from Testing.planning.small_pelvis import blob, patient

ORGANS = ("Rectum", "Bladder", "Femur_Head_L", "Femur_Head_R", "Bowel_Small", "SpinalCord")


def dvhs(target=(50.2, 52), rectum=(20, 51), scale=1.0):
    ranges = dict.fromkeys(ORGANS, (5, 40)) | {"PTV": target, "Rectum": rectum}
    return {n: Dvh.of_voxels(scale * np.linspace(*r, 1001), 1) for n, r in ranges.items()}


@pytest.mark.parametrize("seed", [0, SHIPPED_CASES - 1])
def test_the_shipped_plans_still_fit_their_phantoms_and_the_beam(cli, tmp_path, seed):
    options = ("--count", 1, "--seed", seed, "--format", "nrrd")
    written = cli("phantom", "pelvis", "-o", tmp_path, *options)
    assert written["notes"] == [PLANNED_NOTE]
    case = read_case(next(tmp_path.iterdir()))
    target = compute_dvh(case.structures["PTV"], case.dose)
    assert 96 <= target.metric("V50Gy[%]") < 99
    assert target.metric("D2%") < 54
    assert compute_dvh(case.structures["SpinalCord"], case.dose).metric("Dmax") < 45


def test_the_last_rounds_gain_a_narrowly_missed_maximum_inside_the_target():
    plan = template_plan(pelvis_case(7))
    assert plan.dvhs["Bowel_Small"].metric("Dmax") <= 52
    assert not plan.conflicts


def test_normalisation_changes_no_measure_but_the_targets_v50():
    plain, colder = (measure(compacted(dvhs(scale=scale))) for scale in (1, 0.98))
    assert plain.pop("PTV V50Gy[%]") > colder.pop("PTV V50Gy[%]")
    assert plain == pytest.approx(colder)


def test_the_t_tests_are_paired():
    def patient(level, gain):
        values = {arm: level - gain * (arm == "paper") for arm in (BASELINE, *ARMS)}
        return {arm: {f"{n} {m}": value for n, m in MEASURES} for arm, value in values.items()}

    row = table_4([patient(10, 1), patient(50, 2), patient(90, 3)])[0]
    assert row["paper"]["p"] == pytest.approx(1 - (12 / 14) ** 0.5)  # t² is 12, with 2 degrees.
    assert (row["paper"]["mean"], row[BASELINE]["sd"], row["default"]["p"]) == (48, 40, None)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (dvhs(), dvhs(rectum=(10, 47)), "lowers the organs"),
        (dvhs(scale=1.04), dvhs(), "no better"),
        (dvhs(), dvhs(rectum=(10, 47), scale=0.98), "hard limit"),
        (dvhs(), dvhs((50.2, 56), (10, 47)), "less even"),
        (dvhs(), dvhs(rectum=(30, 51)), "worse in Rectum"),
        (dvhs(), dvhs(rectum=(49, 55)), "which the original meets"),
    ],
)
def test_a_replan_is_better_only_at_equal_coverage(old, new, words):
    roles = apply_protocol(read_protocol("cervix"), {"PTV": 50}, {n: n for n in ORGANS}, 25)
    verdict = judge_replan(roles, ["Rectum", "Bladder"], old, new)
    assert words in verdict.reason
    assert verdict.better == ("lowers" in words)


def test_a_replan_is_judged_by_its_indices_too():
    case, roles = patient(), apply_protocol(read_protocol("cervix"), {"PTV": 50}, {}, 25)
    tight, wide = (
        {"PTV": compute_dvh(case.structures["PTV"], rescaled(case, factor).dose)}
        for factor in (1, 1.08)
    )
    goal = Goal("PTV", "CI(50Gy)", "<=", 1.1 * tight["PTV"].metric("CI(50Gy)"))
    assert "original meets" in judge_replan(replace(roles, goals=(goal,)), [], tight, wide).reason
    hard = replace(roles, goals=(replace(goal, hard=True),))
    assert "no better" in judge_replan(hard, [], tight, tight).reason


def test_a_study_whose_plans_fail_says_why(tmp_path, monkeypatch):
    def fail(seed):
        raise InputError("The disk is full.")

    monkeypatch.setattr(study, "pelvis_case", fail)
    with pytest.raises(InputError, match=r"2 plans failed.*The disk is full"):
        study.planning_study(tmp_path, patients=2, replanned=2, workers=1)


def test_the_study_runs_and_resumes(cli, tmp_path, monkeypatch):
    made = []

    def small_phantom(seed):
        made.append(seed)
        extra = {
            n: blob(n, (-40, 30 * k - 30, 9 * seed), (8, 8, 8)) for k, n in enumerate(ORGANS[2:5])
        }
        case = patient(2 * seed)
        return replace(case, id=f"pelvis_{seed:03d}", structures=case.structures | extra)

    monkeypatch.setattr(study, "pelvis_case", small_phantom)
    schedule = Schedule(iterations=4, first_rounds=4, checked_rounds=(3, 4), extra_checks=0)
    monkeypatch.setattr("anatomyrt.planning.autoplan.delivery.STEP_AND_SHOOT", schedule)
    arguments = ("study", "planning", "-o", tmp_path, "--patients", 2, "--replanned", 2)
    first = cli(*arguments, "--workers", 1)
    assert len(made) == 2 + 2 * len(ARMS)
    assert len(first["table"]) == len(MEASURES)
    assert "Synthetic" in (tmp_path / "report.html").read_text(encoding="utf-8")
    next(tmp_path.glob("work-*/*-paper.json")).unlink()
    assert cli(*arguments, "--workers", 1) == first
    assert len(made) == 3 + 2 * len(ARMS)


def test_arms_are_compared_in_pairs_over_the_patients_who_have_the_organ():
    def arms(level, gain, name="Rectum Dmean"):
        gains = {"protocol": 0, "mimic": gain, "protocol+sparing": 5, "mimic+sparing": 5 + 2 * gain}
        return {arm: {name: level - each} for arm, each in gains.items()}

    plans = {"a": arms(10, 1), "b": arms(50, 2), "c": arms(90, 3), "d": arms(9, 9, "Other Dmean")}
    rows = {row.arm: row for row in compare_arms(plans, list(plans["a"]))}
    gain = rows["mimic"].less["protocol"]
    assert (rows["mimic"].patients, gain.mean, gain.lower) == (3, -2, 3)
    assert gain.high - gain.mean == pytest.approx(4.303 / 3**0.5, abs=1e-3)
    assert {arm: each.mean for arm, each in rows["mimic+sparing"].less.items()} == {
        "protocol+sparing": -4,
        "mimic": -7,
    }


def test_a_rule_recovers_its_share_of_the_gap_and_the_audit_is_counted_by_quality():
    def arms(best, gap):
        values = dict.fromkeys(quality.QUALITY_ARMS, best + gap)
        values |= {"best": best, "mimic": best + gap / 4}
        names = [f"{organ} {metric}" for organ in quality.ORGANS for metric in quality.METRICS]
        return {arm: dict.fromkeys(names, value) for arm, value in values.items()}

    rows = {row.arm: row for row in quality.recoveries({"a": arms(10, 4), "b": arms(30, 8)})}
    assert (rows["mimic"].low, rows["mimic"].share, rows["protocol"].share) == (0.75, 0.75, 0)
    assert quality.recoveries({"a": arms(10, 0), "b": arms(30, 0)})[0].share is None
    counts = quality.audit_counts({"a": 0.1, "b": 0.3, "c": 0.6, "d": 0.9}, {"a", "d"})
    assert [(each.plans, each.flagged) for each in counts] == [(1, 1), (1, 0), (2, 1)]


def test_a_planners_plan_lies_between_the_best_and_one_for_the_goals_alone(monkeypatch, tmp_path):
    def plan(case, roles, beams, objectives, settings, reference):
        asked = {o.metric: o.value for o in objectives if o.structure == "Rectum"}
        assert asked.keys() in (set(), {"V45Gy[%]", "Dmean"})
        dose = patient().dose
        return SimpleNamespace(dose=replace(dose, values=dose.values * (1 if asked else 1.1)))

    monkeypatch.setattr(quality_workflow, "pelvis_case", lambda seed, with_ct: patient())
    monkeypatch.setattr(quality_workflow, "make_plan", plan)
    record = quality_workflow._planners_record(3)
    quality_workflow._best_and_lax.cache_clear()
    d95_gy = compute_dvh(patient().structures["PTV"], patient().dose).metric("D95%")
    assert record.entry.top_d95_gy == pytest.approx(d95_gy * (1 + 0.1 * quality.laxness(3)), 1e-3)
    with pytest.raises(InputError, match="20 to"):
        quality_workflow.quality_study(tmp_path, patients=5)
