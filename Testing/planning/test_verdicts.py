from dataclasses import replace

import numpy as np
import pytest

from anatomyrt.dose.dvh.goals import Goal
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.errors import InputError
from anatomyrt.io.protocol_file import parse_protocol, read_protocol
from anatomyrt.planning.case import Case
from anatomyrt.planning.roles import assign_roles, require_prescribed
from anatomyrt.planning.verdicts import headline, judge_goals
from Testing.planning.cohort import SIB, ellipsoid, patient, renamed, with_structures

CERVIX, NECK = read_protocol("cervix"), read_protocol("head-and-neck")
BOOSTED = parse_protocol(SIB, "test")
CASE = patient(0)


def flat(gy, uncovered_cc=0.0):
    return Dvh.of_voxels(np.full(1000, gy), 0.1, uncovered_cc)


def judged(case=CASE, not_applicable=(), **dvhs):
    plan = {"PTV": flat(51), "Rectum": flat(20), "Bladder": flat(20), "SpinalCord": flat(30)}
    return judge_goals(assign_roles(case, CERVIX, {}, not_applicable), plan | dvhs)


def verdict(result, structure):
    return next(row["verdict"] for row in result["goals"] if row["structure"] == structure)


def named(doses, fractions, *others):
    structures = dict.fromkeys((*doses, *others), CASE.structures["PTV"])
    return Case("x", structures, prescription_gy=doses, fractions=fractions)


def test_a_missing_soft_goal_is_shown_and_spoils_no_hard_limit():
    result = judged()
    assert result["hard_limits_met"]
    assert verdict(result, "Bowel_Small") == "not judged"
    assert headline(result).endswith("4 not judged, 4 passed.")


def test_a_limit_on_an_unrecognised_structure_waits_for_the_user():
    case = renamed(CASE, SpinalCord="ROI 7")
    result = judged(case)
    assert (result["hard_limits"], result["hard_limits_met"]) == ("not judged", False)
    assert result["findings"][0].startswith("Not judged: hard limit SpinalCord")
    assert judged(case, ["SpinalCord"])["hard_limits_met"]
    with pytest.raises(InputError, match="choose from"):
        judged(case, ["Spine"])


def test_an_unreadable_organ_gives_its_reason():
    broken = replace(ellipsoid("SpinalCord", (500, 0, 0), (1, 1, 1)), problem="It is oblique.")
    assert "oblique" in judged(with_structures(CASE, broken))["findings"][0]


def test_the_user_cannot_set_aside_a_failure():
    result = judged(not_applicable=["SpinalCord"], SpinalCord=flat(60))
    assert result["hard_limits"] == "failed"
    assert result["findings"][0] == "Failed: hard limit SpinalCord Dmax <= 45, at 60.00 Gy."


@pytest.mark.parametrize(
    ("structure", "dvh", "expected"),
    [
        ("SpinalCord", flat(30, 50), "not judged"),
        ("SpinalCord", flat(60, 50), "failed"),
        ("SpinalCord", flat(30, 0.5), "passed"),
        ("SpinalCord", Dvh.of_voxels(np.zeros(0), 0.1, 20), "not judged"),
        ("PTV", flat(51, 10), "not judged"),
        ("PTV", Dvh.of_voxels(np.repeat([51, 40], [965, 35]), 0.1, 1.5), "not judged"),
        ("PTV", flat(51, 1.5), "passed"),
    ],
)
def test_what_the_dose_grid_leaves_out_cannot_pass(structure, dvh, expected):
    assert verdict(judged(**{structure: dvh}), structure) == expected


def test_a_cold_volume_that_reaches_beyond_the_grid_can_still_fail():
    roles = replace(assign_roles(CASE, CERVIX), goals=(Goal("Rectum", "DC110cc", "<=", 15, True),))
    result = judge_goals(roles, {"Rectum": flat(30, 20)})
    assert result.hard_limits == "failed"
    assert result.findings[0].endswith("even with no dose beyond the dose grid.")


@pytest.mark.parametrize(
    ("dose_gy", "fractions", "holds"),
    [(45, 25, True), (50.4, 28, True), (50, 5, False), (40, 20, False), (25, 25, False)],
)
def test_limits_belong_to_a_fractionation(dose_gy, fractions, holds):
    case = replace(CASE, prescription_gy={"PTV": dose_gy}, fractions=fractions)
    result = judged(case, ["PTV", "SpinalCord"], PTV=flat(dose_gy + 1))
    assert result["hard_limits_met"] == holds
    assert (result["goals_passed"] > 0) == holds


@pytest.mark.parametrize(
    ("protocol", "doses", "fractions", "levels"),
    [
        (BOOSTED, {"a": 45}, 25, ["PTV45"]),
        (BOOSTED, {"a": 46}, 23, ["PTV45"]),
        (BOOSTED, {"a": 57.5, "b": 57.5, "c": 45}, 25, ["PTV55", "PTV55 (2)", "PTV45"]),
        (NECK, {"a": 66}, 33, ["PTV70"]),
        (NECK, {"a": 63, "b": 56}, 35, ["PTV63", "PTV56"]),
        (NECK, {"a": 70, "b": 59.4, "c": 54}, 33, ["PTV70", "PTV63", "PTV56"]),
    ],
)
def test_limits_belong_to_a_dose_level(protocol, doses, fractions, levels):
    roles = assign_roles(named(doses, fractions), protocol)
    assert list(roles.targets) == levels
    assert not roles.unjudged
    assert not any(goal.structure.startswith("PTV") for goal in roles.missing_goals)


def test_a_level_that_the_protocol_lacks_is_not_judged():
    roles = assign_roles(named({"PTV": 50, "Node": 60}, 25), CERVIX)
    result = judge_goals(roles, {"PTV": flat(51), "Node": flat(61)})
    assert (verdict(result, "PTV"), verdict(result, "Node")) == ("passed", "not judged")


def test_only_a_stated_prescription_shows_that_a_level_is_not_hers():
    roles = assign_roles(named({}, 25, "PTV45"), BOOSTED)
    assert "PTV55" in {goal.structure for goal in roles.missing_goals}


@pytest.mark.parametrize(
    ("name", "centre", "radius", "is_question"),
    [
        ("PTV_5500", 0, 6, True),
        ("GTV 57.5", 0, 6, True),
        ("PTVn", 0, 6, True),
        ("Boost", 0, 6, True),
        ("CTV_N", 26, 5, True),
        ("CTV", 0, 9, False),
        ("CTV_5000", 0, 9, False),
        ("GTV SUV 40%", 0, 6, False),
        ("PTV_opt", 0, 9, False),
    ],
)
def test_every_likely_target_is_accounted_for(name, centre, radius, is_question):
    case = with_structures(CASE, ellipsoid(name, (centre, 0, 0), (radius,) * 3))
    roles = assign_roles(case, CERVIX)
    assert any(name in note for note in roles.notes)
    assert judged(case)["hard_limits_met"] != is_question
    if is_question:
        with pytest.raises(InputError, match=name):
            require_prescribed(roles)
    require_prescribed(assign_roles(case, CERVIX, {}, [name]))


def test_a_remembered_answer_about_a_likely_target_is_shown():
    case = with_structures(CASE, ellipsoid("PTV_5500", (0, 0, 0), (6, 6, 6)))
    roles = assign_roles(case, CERVIX, {"PTV_5500": None})
    assert (roles.unprescribed, roles.not_applicable) == ((), ("PTV_5500",))


def test_a_copy_of_the_target_is_no_question():
    case = with_structures(CASE, replace(CASE.structures["PTV"], name="PTV total"))
    assert not assign_roles(case, CERVIX).unprescribed


def test_the_protocol_stands_in_only_where_the_files_state_nothing_else():
    bare = replace(CASE, prescription_gy={})
    assert "PTV 50 Gy" in assign_roles(bare, CERVIX).assumed[0]
    assert not assign_roles(replace(bare, untied_gy=(50.0,)), CERVIX).assumed
    for case in (replace(bare, untied_gy=(45.0,)), replace(CASE, untied_gy=(10.0,))):
        with pytest.raises(InputError, match="`prescription_gy`"):
            assign_roles(case, CERVIX)
    with pytest.raises(InputError, match="`fractions`"):
        assign_roles(replace(CASE, fractions=None, phase_fractions=(23, 5)), CERVIX)
