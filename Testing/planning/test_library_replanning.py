"""What `library improve` says of the library's patients."""

import pytest

from anatomyrt.errors import Hint, InputError
from anatomyrt.planning.autoplan import delivery
from anatomyrt.workflows.planning import improve
from Testing.planning.cohort import build, renamed, with_structures
from Testing.planning.small_pelvis import blob, patient

PROTOCOL = """
name = "unreachable"
fractions = 25
beams.gantry_deg = [0, 120, 240]
targets.PTV = { dose_gy = 50, objectives = ["Dmin >= 47.5"] }
organs.Rectum = { aliases = ["Doe rect"], hard_limits = ["Dmax <= 1"] }
"""


@pytest.fixture
def library(tmp_path):
    (tmp_path / "protocol.toml").write_text(PROTOCOL)
    clip = blob("Doe clip", (-40, 0, 0), (6, 6, 6))
    cases = [with_structures(renamed(patient(n), Rectum="Doe rect"), clip) for n in (0, 1)]
    return build(tmp_path, cases, tmp_path / "protocol.toml")


def test_a_verdict_names_structures_by_role(library, monkeypatch):
    schedule = delivery.Schedule(
        iterations=1, first_rounds=1, checked_rounds=(3, 4), extra_checks=0
    )
    monkeypatch.setattr(delivery, "STEP_AND_SHOOT", schedule)
    (case,) = improve.improve_library(library, ["p0"], workers=1).cases
    assert "hard limit Rectum" in case.reason


def test_an_error_names_no_structure_of_the_patient(library, monkeypatch):
    def refuse(*arguments, **options):
        raise InputError("The beams cross Doe clip", Hint("assign", "densities", "Doe rect=1"))

    monkeypatch.setattr(improve, "make_plan", refuse)
    result = improve.improve_library(library, ["p0"], workers=1)
    assert result.cases[0].problem.cause == "The beams cross (another structure)"
    assert "Doe" not in str(dict(result))
