import csv
import re

import pytest

from anatomyrt.planning.names import (
    TARGET_TYPES,
    map_names,
    possible_names,
    repeated_name,
    standard_name,
)

SPELLINGS = {
    "Bladder": ["Blase", "bladder_O", "VESSIE", "Urinary Bladder"],
    "Femur_Head_L": ["FemoralHeadLt", "Femoral Head Lt", "Hüftkopf li", "tête fémorale G"],
    "Femur_Head_R": ["Femoral Head RT", "R_Head_Femur", "RFemoralHead", "RTFEMHEAD"],
    "Parotid_L": ["Lt Parotid", "LeftParotid", "l. parotid", "parotidl", "Parótida izquierda"],
    "SpinalCord": ["SPINAL CORD2", "Rückenmark", "cord"],
    "Lungs": ["Lung total", "both lungs", "Poumons", "Lunge_ges"],
    "External": ["BODY", "Körper"],
    "Bone_Mandible": ["Mandible", "Onderkaak"],
    "Parotid_R": ["Parotide Dte", "Gl. parotis rechts", "Parótida der."],
    "Lung_L": ["Long links", "Pulmón izdo", "Polmone sn"],
    "PTV": ["PTV", "PTV70", "ptv 59.4 Gy", "PTV_High", "PTVn", "PTV_Cervix", "PTV-5040"],
    "ITV": ["iGTV"],
}
AIDS = [
    *("Rectum-PTV", "Rectum - PTV", "PTV-Rectum", "optRectum", "zBladder", "Ring_PTV", "PTV ring"),
    *("PTV+5", "Cord+5", "Cord 5mm", "SpinalCord_05", "SpinalCord_PRV", "Brainstem PRV3"),
    *("Parotid_L-PTV", "Lungs-GTV", "PTV_opt", "PTV-CTV", "Body-PTV", "Rectum in PTV", "", "12"),
    *("Vejiga sin PTV", "PTVring", "_Rectum", "Rectum+"),
]


@pytest.mark.parametrize("name", SPELLINGS)
def test_real_spellings(name):
    assert {standard_name(spelling) for spelling in SPELLINGS[name]} == {name}


@pytest.mark.parametrize("spelling", AIDS)
def test_planning_aids_are_neither_accepted_nor_asked_about(spelling):
    assert (standard_name(spelling), possible_names(spelling)) == (None, ())


def test_walls_are_not_their_organs():
    assert map_names(["Rectal wall", "Bladder_Wall"], ["Rectum", "Bladder"]).found == {}


@pytest.mark.parametrize(
    ("spelling", "names"),
    [
        ("Parotid", {"Parotid_L", "Parotid_R", "Parotids"}),
        ("lt. parotud", {"Parotid_L"}),
        ("Cord5", {"SpinalCord"}),
        ("Bladder full", {"Bladder"}),
        ("PTV_Bladder", {"PTV"}),
        ("Parotid_I", {"Parotid_L", "Parotid_R", "Parotids"}),
        ("PTV56-70", {"PTV"}),
        ("Lung~_L", {"Lung_L"}),
        ("Whole Breast L", {"Breast_L"}),
        ("Rectum_RT", {"Rectum"}),
        ("der Femur", {"Femur_L", "Femur_R", "Femurs"}),
    ],
)
def test_doubtful_spellings_become_questions(spelling, names):
    assert standard_name(spelling) is None
    assert set(possible_names(spelling)) == names


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        *((s, "SpinalCord") for s in ("SC", "S.C.", "SpC", "SpnlCrd", "Spine", "S cord")),
        *((s, "Brainstem") for s in ("B stem", "BS", "bstem", "BrnStm")),
        *((s, "Femur_Head_L") for s in ("L hip", "Hip_Lt", "Hüfte li", "HOF L")),
        *((s, "Parotid_R") for s in ("RP", "R par", "RtPar", "PG_R")),
        *(("SVs", "SeminalVes"), ("Sem Ves", "SeminalVes"), ("SB", "Bowel_Small")),
        *(("Blad", "Bladder"), ("Rect", "Rectum"), ("thoracic esoph", "Esophagus")),
        *(("Mand", "Bone_Mandible"), ("Jaw", "Bone_Mandible")),
    ],
)
def test_an_abbreviation_is_never_passed_over(spelling, name):
    result = map_names([spelling], [name])
    assert result.questions == {spelling: (name,)} or result.found == {name: [spelling]}
    assert map_names([spelling, name], [name]).questions == {}


@pytest.mark.parametrize("spelling", ["Bolus", "CouchSurface", "BB", "Clips", "Iso", "R hip"])
def test_other_structures_raise_no_question(spelling):
    wanted = ["SpinalCord", "Brainstem", "Bladder", "Rectum", "Bowel_Small", "Femur_Head_L"]
    assert map_names([spelling], wanted).questions == {}


@pytest.mark.parametrize("spelling", ["_Rectum", "Rectum+", "Rectum!", "Rectum~", "Rectum*"])
def test_a_mark_is_not_a_separator(spelling):
    assert map_names([spelling], ["Rectum"]).found == {}
    assert map_names([spelling, "Rectum"], ["Rectum"]).found == {"Rectum": ["Rectum"]}


def test_a_target_in_one_word():
    assert {standard_name(s) for s in ("PTVboost", "ptvhigh", "PTVtot")} == {"PTV"}


def test_of_two_structures_with_one_name_neither_is_preferred():
    twins = ["Rectum", repeated_name("Rectum", 7)]
    result = map_names(twins, ["Rectum"])
    assert (result.found, list(result.questions)) == ({}, twins)


def test_a_question_is_asked_once():
    spellings, wanted = ["Blase", "Vessie", "PTV1", "PTV2", "SpinalCanal"], ["Bladder", "PTV"]
    first = map_names(spellings, [*wanted, "SpinalCord"])
    assert first.found == {"PTV": ["PTV1", "PTV2"]}
    assert set(first.questions) == {"Blase", "Vessie", "SpinalCanal"}
    second = map_names(
        spellings, [*wanted, "SpinalCord"], {"Blase": "Bladder", "SpinalCanal": None}
    )
    assert (second.found["Bladder"], second.questions) == (["Blase"], {})


def test_a_protocols_own_names_are_matched_as_written():
    result = map_names(["PTV70", "PTV_56", "my organ"], ["PTV56", "MyOrgan"])
    assert result.found == {"PTV56": ["PTV_56"], "MyOrgan": ["my organ"]}


def test_no_tg263_name_is_taken_for_another(real_data):
    with (real_data / "structure-names/tg263_20170815.csv").open(encoding="latin-1") as file:
        rows = list(csv.DictReader(file))
    official = {row["TG263-Primary Name"].strip() for row in rows}
    recognised = 0
    for row in rows:
        name = row["TG263-Primary Name"].strip()
        expected = "External" if name == "Body" else name
        for spelling in (name, row["TG-263-Reverse Order Name"]):
            assert standard_name(spelling) in (None, expected), spelling
        recognised += standard_name(name) == expected
    assert recognised > 130
    assert set(SPELLINGS) <= official


def test_one_clinics_aliases_agree_with_each_other_and_keep_their_side(real_data):
    text = (real_data / "structure-names/dvha_aliases.txt").read_text(encoding="utf-8")
    for line in text.splitlines():
        _, group, aliases = (part.strip() for part in line.split(":", 2))
        spellings = [alias.strip() for alias in aliases.split(",")]
        names = {standard_name(s) for s in spellings} - {None, *TARGET_TYPES}
        assert len({re.sub("Orbit", "Eye", name) for name in names}) <= 1, line
        wrong = {"left": "_R", "right": "_L"}.get(group.split()[-1], "never")
        offered = names.union(*(possible_names(s) for s in spellings))
        assert not any(name.endswith(wrong) for name in offered), line
        assert group != "prv" or not offered
