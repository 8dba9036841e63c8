"""What the steps share: where they take the answers to questions on contours."""

from typing import Any, ClassVar, TypeVar

from slicer.i18n import tr as _

from anatomyrt.errors import Hint
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.verdicts import FAILED, NOT_JUDGED, PASSED
from MotionTrackingLib.logic import MotionTrackingLogic
from MotionTrackingLib.logic.settings import BY_NAME, TEXTS, MotionSettings

S = TypeVar("S", bound=Stage[Any])
CONTOUR_FILES = [_("Contours") + " (*.dcm *.nrrd *.nii *.nii.gz)"]
VERDICTS = {PASSED: _("passed"), FAILED: _("failed"), NOT_JUDGED: _("not judged")}


class MotionStep(Step[MotionTrackingLogic, S]):
    controls: ClassVar = {
        "structures": MotionSettings.contours_source,
        "phase_table": _("in the Phase column of “Load the 4DCT”"),
    }

    def mark_of(self, verdict: str) -> str:
        """For `done_mark`."""
        return super().done_mark() if verdict == PASSED else f"({VERDICTS[verdict]})"

    def locate(self, hint: Hint) -> str:
        """What follows "PATH@" in a hint's example has controls of its own here."""
        answer = hint.example.partition("PATH@")[2].split(",")[0]
        if not answer:
            return super().locate(hint)
        if answer == "same-patient":
            return self.panel.place_of(MotionSettings.same_patient.key, self.key)
        phase = answer.removesuffix("!")
        place = self.panel.place_of(MotionSettings.contours_phase.key, self.key)
        place += f" ({TEXTS[BY_NAME] if phase == 'names' else f'{phase}%'})"
        if not answer.endswith("!"):
            return place
        insist = self.panel.place_of(MotionSettings.insist_on_phase.key, self.key)
        return _("{first} and {second}").format(first=place, second=insist)


def describe_case(case_id: str, synthetic: bool) -> str:
    """Release 0.1.0 gave no case an id."""
    text = _("Case {id} (a synthetic phantom).") if synthetic else _("Case {id}.")
    return text.format(id=case_id) if case_id else ""


def by_axis(values: dict[str, float]) -> str:
    return ", ".join(f"{axis} {value:.1f}" for axis, value in values.items()) + " mm"
