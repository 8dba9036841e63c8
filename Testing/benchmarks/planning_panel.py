"""KnowledgePlanning's buttons, on the sample or on OpenKBP."""

import tempfile
from pathlib import Path

from anatomyrt.workflows.planning.library import add_cases
from anatomyrt.workflows.planning.sample import make_sample
from Testing.benchmarks.buttons import ButtonTimer
from Testing.benchmarks.prediction import outlined
from Testing.KnowledgePlanning.small_clinic import CHECKING, KEEPING, RECALCULATING


def run(large):
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        if large:
            library, patient = home / "neck.library", outlined(home, "validation")[2]
            add_cases(library, outlined(home, "library"), "head-and-neck", workers=1)
        else:
            library, patient = make_sample(home / "sample").values()
        timer = ButtonTimer("KnowledgePlanning", f"{196 if large else 24} cases")
        timer.panel.logic.settings.export_folder = home / "exports"
        timer.host.enter("library_file", library)
        timer.host.enter("patient_folder", patient)
        _plan(timer)
        _check(timer)
        _keep(timer)
        return timer.finish()


def _plan(timer):
    timer.press("open_library", "load_patient", "match")
    timer.select("matches", 1)
    timer.press("reject", "undo", "pin", "undo", "optimise", "isodoses", "isodoses")
    timer.select("goals", 0)
    timer.select("made_structures", 0)
    timer.press("export")


def _check(timer):
    timer.choose("task", CHECKING)
    timer.press("check", "check_report")
    timer.choose("task", RECALCULATING)
    timer.host.enter("recalculation_folder", timer.panel.logic.exported.current.folder / "dicom")
    timer.press("recalculate")


def _keep(timer):
    timer.choose("task", KEEPING)
    timer.select("cases", 1)
    timer.press("audit", "accept")
    timer.host.click("allow_removal")
    timer.press("remove_case")
