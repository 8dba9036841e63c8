from dataclasses import replace

import pytest

from anatomyrt.errors import InputError
from anatomyrt.io.protocol_file import BUILT_IN, parse_protocol, read_protocol
from anatomyrt.io.protocol_table import GoalRow
from anatomyrt.planning.definitions import Combination, Margin, parse_definition
from anatomyrt.planning.roles import apply_protocol
from anatomyrt.workflows.planning.protocols import edit_protocol, library_protocol

SHEET = """\
Cervix with nodes;;;
Structure;Goal;Priority;Acceptable variation
PTV_5500;D98% ≥ 90%;Hard;
PTV45 = CTV45 + 0,5 cm;V42,75Gy > 95%;HARD;93
CTV45;Dmin > 95%;;
PTV45 - PTV_5500;D2% < 107%;Goal;
Rectum;V40Gy < 75%;Goal;
;Dmax < 5750 cGy;Goal;
SpinalCord_PRV05;Dmax < 48 Gy;Hard;
"""


def imported(folder, text, prescription_gy=45, fractions=25):
    (folder / "goals.csv").write_text(text, encoding="utf-8-sig", newline="\r\n")
    result = library_protocol(
        folder / "goals.csv", prescription_gy=prescription_gy, fractions=fractions
    )
    return parse_protocol(result.text, "")


def test_a_spreadsheet_becomes_levels_organs_and_definitions(tmp_path):
    protocol = imported(tmp_path, SHEET)
    assert [(t.name, t.dose_gy) for t in protocol.targets] == [("PTV_5500", 55), ("PTV45", 45)]
    assert [(g.metric, g.variation, g.hard) for g in protocol.targets[1].goals] == [
        ("V42.75Gy[%]", 93, True)
    ]
    assert [(o.name, o.level, len(o.goals)) for o in protocol.organs] == [
        ("CTV45", "PTV45", 1),
        ("PTV45 - PTV_5500", "PTV45", 1),
        ("Rectum", "", 2),
        ("SpinalCord_PRV05", "", 1),
    ]
    assert {d.name: parse_definition(d.expression) for d in protocol.derived} == {
        "PTV45": Margin("CTV45", (5,) * 6),
        "PTV45 - PTV_5500": Combination("PTV45", "-", "PTV_5500"),
        "SpinalCord_PRV05": Margin("SpinalCord", (5,) * 6),
    }


@pytest.mark.parametrize("cell", ["n/a", "N/A", "None", "–"])
def test_a_variation_that_says_there_is_none(tmp_path, cell):
    sheet = SHEET.replace("90%;Hard;", f"90%;Hard;{cell}")
    assert imported(tmp_path, sheet) == imported(tmp_path, SHEET)


def test_every_mistake_is_listed_with_its_line(tmp_path):
    wrong = SHEET.replace("V40Gy", "V40").replace("HARD", "1").replace("0,5 cm", "5")
    with pytest.raises(InputError, match=r"3 places.*line 4.*line 4.*line 7"):
        imported(tmp_path, wrong)
    text = read_protocol("cervix").text.replace("Dmax <= 42", "D2 <= 42").replace("grid_mm", "grid")
    with pytest.raises(InputError, match=r"2 places.*grid.*SpinalCord"):
        parse_protocol(text, "")


def test_a_targets_dose_is_never_guessed(tmp_path):
    sheet = "Structure,Goal\nPTV_High,D98% > 95%\nPTV_Low,D98% > 95%\nCTV_Low,D99% > 99%\n"
    with pytest.raises(InputError, match="PTV_High and PTV_Low"):
        imported(tmp_path, sheet, 70)
    with pytest.raises(InputError, match="agrees with 50 Gy"):
        imported(tmp_path, SHEET, 50)
    protocol = imported(tmp_path, sheet, {"PTV_High": 70, "ptv_low": 56})
    assert [t.dose_gy for t in protocol.targets] == [70, 56]
    assert protocol.organs[0].level == "PTV_Low"


@pytest.mark.parametrize("name", BUILT_IN)
def test_editing_one_row_changes_nothing_else(name, tmp_path):
    before, rows = read_protocol(name), library_protocol(name).rows
    edit_protocol([*rows, GoalRow('Skin "5"', "Dmax < 30")], tmp_path / "ours.toml", base=name)
    after = read_protocol(tmp_path / "ours.toml")
    assert replace(after, organs=after.organs[:-1]) == before
    assert str(after.organs[-1].goals[0]) == "Dmax <= 30"


def test_rows_with_mistakes_are_marked_and_not_written(tmp_path):
    rows = [GoalRow("PTV", "D95% > 100%"), GoalRow(""), GoalRow("Heart", "Dmax > 30")]
    result = edit_protocol(rows, tmp_path / "ours.toml", prescription_gy=50, fractions=5)
    assert [mistake.row for mistake in result.mistakes] == [2]
    assert not (tmp_path / "ours.toml").exists()


def test_a_definition_reads_directions_and_asks_for_brackets():
    margin = parse_definition("CTV+1 cm (post 5 mm, sup/inf 7,5 mm)")
    assert margin == Margin("CTV", (10, 10, 10, 5, 7.5, 7.5))
    with pytest.raises(InputError, match="last structure or to the whole"):
        parse_definition("PTV45 - PTV55 + 5 mm")


@pytest.mark.parametrize("text", ["CTVp + 10 mm + CTVn + 5 mm", "(CTVp + 10 mm) + CTVn + 5 mm"])
def test_a_second_margin_is_not_added_to_the_first_unasked(text):
    with pytest.raises(InputError, match="last structure or to the whole"):
        parse_definition(text)
    assert parse_definition("(CTVp + 10 mm) + (CTVn + 5 mm)") == Combination(
        Margin("CTVp", (10,) * 6), "+", Margin("CTVn", (5,) * 6)
    )


@pytest.mark.parametrize("goal", ["D98% >= 95", "Dmax <= 107", "V95% >= 0.98"])
def test_a_bare_number_that_suits_another_unit_is_not_guessed(tmp_path, goal):
    with pytest.raises(InputError, match="add the unit"):
        imported(tmp_path, f"Structure,Goal\nPTV,{goal}\n", 60)
    assert imported(tmp_path, f"Structure,Goal\nPTV,{goal}%\nPTV,Dmax <= 64\n", 60)


@pytest.mark.parametrize(
    ("row", "prescription_gy"),
    [
        ("PTV,D95% >= 57 cGy", 60),
        ("PTV,V57cGy >= 95%", 60),
        ("CTV,D99% >= 0.95%", 60),
        ("PTV,D95% >= 57 Gy", 3),
        ("PTV,D95% >= 2.85 Gy", 60),
    ],
)
def test_a_targets_dose_far_from_its_prescription_is_a_slip(tmp_path, row, prescription_gy):
    with pytest.raises(InputError, match=rf"line 2.* of the prescription, {prescription_gy} Gy"):
        imported(tmp_path, f"Structure,Goal\n{row}\n", prescription_gy)
    assert imported(tmp_path, "Structure,Goal\nPTV,D2cm < 50%\nTestis,Dmax < 50 cGy\n")


def both_ways(folder, structure, goals, dose_gy=60, fractions=20):
    """A way to read the goals from a table, and one to read them from a protocol file."""
    role = f"goals = {goals!r}\n" if structure == "PTV" else ""
    organ = "" if role else f'[organs."{structure}"]\ngoals = {goals!r}\n'
    text = f'name = "a"\nsource = "ours"\nfractions = {fractions}\n[targets.PTV]\n'
    (folder / "a.toml").write_text(f"{text}dose_gy = {dose_gy}\n{role}{organ}")
    sheet = "Structure,Goal\nPTV,\n" + "".join(f"{structure},{goal}\n" for goal in goals)
    return (
        lambda: imported(folder, sheet, dose_gy, fractions),
        lambda: read_protocol(folder / "a.toml"),
    )


@pytest.mark.parametrize(
    ("structure", "goal", "message"),
    [
        ("Rectum", "V50Gy >= 35%", "more dose in an organ: write <="),
        ("Bladder", "V30Gy[%] > 95", "more dose"),
        ("Parotid L", "Dmean > 26 Gy", "more dose"),
        ("Neobladder", "D2cc >= 55 Gy", "more dose"),
        ("Lungs - GTV", "V20Gy >= 30%", "more dose"),
        ("Liver", "CV15Gy <= 700 cc", "more dose in an organ: write >="),
        ("PTV", "V95% <= 98%", "poor coverage"),
        ("CTV", "D99% < 57 Gy", "poor coverage"),
        ("PTV", "D2% >= 107%", "a hot spot"),
        ("PTV", "V107% > 2%", "a hot spot"),
        ("PTV", "R50% >= 4", "a worse index"),
        ("PTV", "D98% >= 95", "95%, 95 cGy or 95 Gy"),
        ("PTV", "D2% <= 100", "add the unit"),
        ("PTV", "D50% >= 98", "add the unit"),
        ("PTV", "D2cm <= 62", "add the unit"),
        ("Rectum", "Dmax <= 105", "add the unit"),
        ("Testes", "Dmean <= 200", "200 cGy"),
        ("Rectum", "Dmean <= 2600", "check its unit"),
        ("PTV", "V95% >= 98% (0.95)", "far from the goal"),
        ("Testes", "Dmean <= 2 Gy (250)", "far from the goal"),
        ("PTV", "Dmax <= 1.07", "of the prescription"),
    ],
)
def test_a_likely_slip_is_a_question_in_a_table_and_in_a_file(tmp_path, structure, goal, message):
    for read in both_ways(tmp_path, structure, [goal]):
        with pytest.raises(InputError, match=f"{structure}: .*{message}"):
            read()


@pytest.mark.parametrize(
    ("structure", "goals", "fractions", "first"),
    [
        ("Rectum", ["V50Gy at least 35%"], 20, "V50Gy[%] >= 35"),
        ("Rectum", ["Dmean At Most 30 (35)"], 20, "Dmean <= 30, variation 35"),
        ("Liver", ["CV15Gy >= 700 cc"], 20, "CV15Gy[cc] >= 700"),
        ("Prostate", ["D99% >= 60"], 20, "D99% >= 60"),
        ("Bladder", ["D95% >= 95%"], 20, "D95%[%] >= 95"),
        ("Brain", ["V57Gy >= 98%"], 20, "V57Gy[%] >= 98"),
        ("PTV", ["D2% <= 86"], 20, "D2% <= 86"),
        ("Nodes", ["Dmean >= 57"], 20, "Dmean >= 57"),
        ("Vertebrae", ["V20Gy[%] >= 90"], 20, "V20Gy[%] >= 90"),
        ("PTV", ["V100% <= 98%", "V100% >= 95%"], 20, "V100%[%] <= 98"),
        ("PTV", ["Dmax <= 100", "D0.03cc >= 70"], 8, "Dmax <= 100"),
    ],
)
def test_an_unusual_goal_with_one_reading_is_kept(tmp_path, structure, goals, fractions, first):
    for read in both_ways(tmp_path, structure, goals, fractions=fractions):
        protocol = read()
        assert str((*protocol.targets, *protocol.organs)[-1].goals[0]) == first


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_copy_of_a_built_in_protocol_holds_no_slip(name, tmp_path):
    library_protocol(name, output=tmp_path / "a.toml")
    assert read_protocol(tmp_path / "a.toml") == read_protocol(name)


def test_a_stored_protocol_opens_and_warns_of_its_slip():
    text = read_protocol("cervix").text.replace("V50Gy[%] <= 50", "V50Gy >= 50%", 1)
    roles = apply_protocol(parse_protocol(text, ""), {"PTV": 50}, {"Rectum": "Rectum"}, 25)
    assert "V50Gy[%] >= 50" in map(str, roles.goals)
    (warning,) = roles.warnings
    assert "Rectum: 'V50Gy >= 50%' asks for more dose" in warning


@pytest.mark.parametrize("goal", ["Dmean ≥ 18", "Dmax<=90", "V20Gy[%] >= 70"])
def test_a_file_of_the_first_release_opens_as_written(tmp_path, goal):
    file = tmp_path / "a.toml"
    text = f'{read_protocol("cervix").text}\n[organs.Vertebrae]\ngoals = ["{goal}"]\n'
    file.write_text(text, "utf-8")
    protocol = read_protocol(file)
    assert protocol.organs[-1].goals[0].value == float(goal[-2:])
    assert len(protocol.slips) == 1
    file.write_text(text.replace("Dmax <= 52", "Dmax <= 104%"), "utf-8")
    with pytest.raises(InputError, match="Vertebrae"):
        read_protocol(file)


def test_a_prescription_of_zero_is_a_mistake(tmp_path):
    with pytest.raises(InputError, match="dose_gy of PTV"):
        imported(tmp_path, "Structure,Goal\nPTV,\nNodes,Dmean >= 57 Gy\n", 0)


@pytest.mark.parametrize("text", ["CTV + 1 cm (posterior 5)", "CTV + 10 mm (posterior 0.5)"])
def test_a_direction_whose_number_suits_the_other_unit_needs_its_own(text):
    with pytest.raises(InputError, match="mm or cm"):
        parse_definition(text)
    margin = parse_definition("CTV + 1 cm (posterior 0.5, superior 4 cm)")
    assert margin.margins_mm[3:] == (5, 10, 40)
