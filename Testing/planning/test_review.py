import json
from dataclasses import replace

import pytest

from anatomyrt.dose.dvh.goals import Goal, Objective
from anatomyrt.errors import InputError
from anatomyrt.planning.autoplan.export_terms import export_terms
from anatomyrt.planning.review import objectives_of, review
from Testing.planning.cohort import build, ellipsoid, matched, objective, patient

NEW = patient(98)
RECTUM = "Rectum V45Gy[%]"
SMALL = {"Rectum": 5.0}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("review"), map(patient, range(22)))


@pytest.fixture(scope="module")
def typed(library):
    return matched(library, NEW)


@pytest.fixture(scope="module")
def result(typed):
    return json.loads(json.dumps(typed, allow_nan=False))


def test_the_default_lies_on_the_low_side_with_the_best_of_three_beside_it(result):
    row, band = objective(result, RECTUM), result["predictions"]["Rectum"]["V45Gy[%]"]
    assert row["source"] == "prediction"
    assert band["low"] <= row["value"] < band["expected"] < row["protocol"]
    assert row["paper"] == band["paper"] == min(row["achieved"].values())
    chosen = objective(review(result, rule="paper"), RECTUM)
    assert chosen["value"] == max(row["paper"], row["forced"])


@pytest.mark.parametrize("rule", ["default", "paper"])
def test_only_personalised_organs_change_and_only_by_tightening(result, rule):
    for row in review(result, rule=rule)["objectives"]:
        assert row["value"] <= row["protocol"]
        assert (row["value"] == row["protocol"]) == (row["structure"] not in ("Rectum", "Bladder"))


def test_rejecting_a_match_moves_both_values_and_can_be_undone(result):
    before = objective(result, RECTUM)
    best = min(before["achieved"], key=before["achieved"].get)
    reviewed = review(result, rejected={best: "hip prosthesis"})
    after = objective(reviewed, RECTUM)
    assert best not in after["cases"]
    assert len(after["cases"]) == 3
    assert after["paper"] != before["paper"]
    assert after["default"] != before["default"]
    assert [row["reason"] for row in reviewed["ranking"] if row["decision"]] == ["hip prosthesis"]
    assert review(reviewed) == result


def test_a_pinned_match_always_counts(result):
    worst = min(result["ranking"], key=lambda row: row["organ_dice"]["Rectum"])["case"]
    cases = objective(review(result, pinned={worst: ""}), RECTUM)["cases"]
    assert cases == [worst, *objective(result, RECTUM)["cases"][:2]]


def test_rejecting_every_match_leaves_the_protocol(result):
    reviewed = review(result, rejected={row["case"]: "" for row in result["ranking"]})
    assert not reviewed["adequate"]
    assert objective(reviewed, RECTUM)["value"] == 45


def test_the_combined_ranking_chooses_the_same_cases_for_every_organ(result):
    reviewed = review(result, combined=True)
    rows = sorted(reviewed["ranking"], key=lambda row: -row["combined_dice"])
    top = rows[0]
    assert top["combined_dice"] == pytest.approx(
        (top["dice"] + top["organ_dice"]["Rectum"] + top["organ_dice"]["Bladder"]) / 3
    )
    best = [row["case"] for row in rows[:3]]
    assert reviewed["chosen"]["Rectum"] == reviewed["chosen"]["Bladder"] == best


def test_a_protocol_value_below_the_band_stands_with_a_warning(result):
    strict = json.loads(json.dumps(result))
    low, forced = (
        result["predictions"]["Rectum"]["V45Gy[%]"]["low"],
        objective(result, RECTUM)["forced"],
    )
    limit = (low + forced) / 2
    next(o for o in strict["evidence"]["objectives"] if o["structure"] == "Rectum")["value"] = limit
    row = objective(review(strict), RECTUM)
    assert (row["value"], row["source"]) == (limit, "protocol")
    assert "out of reach" in row["note"]


def test_an_override_wins_and_is_marked(result):
    reviewed = review(result, overrides={RECTUM: 60, "PTV Dmax": 51})
    assert {o.value for o in objectives_of(reviewed) if o.structure == "Rectum"} == {60}
    assert objective(reviewed, RECTUM)["note"] == "Looser than the protocol's."
    assert objective(reviewed, "PTV Dmax")["source"] == "override"


def test_a_result_and_its_json_are_reviewed_alike(typed):
    plain, rejected = json.loads(json.dumps(typed)), {typed.ranking[0].case: "hip prosthesis"}
    assert review(plain, rejected=rejected) == review(typed, rejected=rejected)
    assert objectives_of(plain) == objectives_of(typed)
    with pytest.raises(InputError, match="not a whole match"):
        review({key: value for key, value in plain.items() if key != "evidence"})


@pytest.mark.parametrize(
    ("limit", "aim", "within", "beyond"),
    [
        ("V30Gy[%] <= 50", "V40Gy[%] <= 35", 50, 90),
        ("V30Gy[%] <= 50", "V40Gy[cc] <= 1", 2, 4),
        ("V30Gy[%] <= 50", "D60% <= 20", 30, 35),
        ("D1cc <= 48", "V49Gy[%] <= 30", 10, 40),
        ("Dmax <= 45", "Dmean <= 20", 40, 50),
        ("Dmean <= 20", "V40Gy[%] <= 30", 45, 60),
        ("V47Gy[%] >= 95", "V45Gy[%] >= 99", 95, 80),
        ("D95% >= 47", "Dmax <= 54", 50, 40),
        ("D2% <= 54", "Dmin >= 47", 50, 60),
        ("V30Gy[%] <= 50", "V20Gy[%] <= 60", 90, None),
        ("V30Gy[%] <= 50", "V40Gy[%] <= 70", 60, None),
    ],
)
def test_a_hard_limit_bounds_overrides_at_other_points_of_the_dvh(
    typed, limit, aim, within, beyond
):
    def parsed(text):
        metric, sense, value = text.split()
        return "Rectum", metric, sense, float(value)

    objective = Objective(*parsed(aim))
    evidence = replace(typed.evidence, objectives=[objective], volumes_cc=typed.volumes_cc | SMALL)
    match = replace(typed, goals=(Goal(*parsed(limit), hard=True),), evidence=evidence)
    key = f"Rectum {objective.metric}"
    assert review(match, overrides={key: within}).objectives[0].value == within
    if beyond:
        with pytest.raises(InputError, match="hard limit"):
            review(match, overrides={key: beyond})


@pytest.mark.parametrize(("centre_mm", "within_protocol"), [(14, True), (8, False)])
def test_no_objective_asks_for_less_than_the_overlap_forces(tmp_path, centre_mm, within_protocol):
    rectum = ellipsoid("Rectum", (0, centre_mm, 0), (8, 8, 12))
    case = replace(NEW, structures=NEW.structures | {"Rectum": rectum})
    inside = rectum.shape.values
    overlap = 100 * (inside & NEW.structures["PTV"].shape.values).sum() / inside.sum()
    row = objective(matched(build(tmp_path, map(patient, range(5))), case), RECTUM)
    assert row["forced"] == pytest.approx(overlap, abs=0.5)
    assert row["paper"] < overlap
    assert (overlap < 45) == within_protocol
    assert row["value"] == (row["forced"] if within_protocol else 45)
    assert "overlap" in row["note"]


@pytest.mark.parametrize("rule", ["default", "paper"])
def test_no_objective_asks_for_less_than_scatter_gives(typed, rule):
    evidence = typed.evidence
    unlit = [
        replace(c, dvhs=c.dvhs | {"Rectum": c.dvhs["Rectum"].scaled(1e-4)})
        for c in evidence.candidates
    ]
    evidence = replace(
        evidence,
        objectives=[Objective("Rectum", "Dmean", "<=", 45, 5)],
        candidates=unlit,
        overlaps=evidence.overlaps | {"Rectum": {"PTV": 0.0}},
        forecasts={n: replace(f, top_gy=1e-3) for n, f in evidence.forecasts.items()},
    )
    match = review(replace(typed, evidence=evidence), rule=rule)
    (row,) = match.objectives
    assert row.paper < 0.01
    assert (row.value, row.note) == (1.0, "Raised to what scatter and leakage give.")
    lines = {o.dose_gy for o in export_terms(match).objectives if o.source == "line"}
    assert lines == ({1.0} if rule == "default" else set())


@pytest.mark.parametrize(
    "decisions",
    [
        {"rejected": {"nobody": ""}},
        {"overrides": {"Liver Dmean": 3}},
        {"overrides": {RECTUM: 140}},
        {"overrides": {RECTUM: float("nan")}},
        {"rule": "best"},
    ],
)
def test_impossible_decisions_are_refused(result, decisions):
    with pytest.raises(InputError):
        review(result, **decisions)
