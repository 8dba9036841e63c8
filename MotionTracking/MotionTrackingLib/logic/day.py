"""The model that tracks on a treatment day: the scene's, a file, or either adapted to the day."""

from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.io.model_file import read_model
from anatomyrt.motion.model import MotionModel
from anatomyrt.motion.results import AdaptResult
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import Stored, required
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.workflows.motion.adapt import adapt
from MotionTrackingLib.logic.model import ModelStage

NO_MODEL = _("Choose a model file, or build a model first.")


class DayStage(Stage[None]):
    key, title = "day", _("Choose the model")
    _adapted = Stored[dict[str, str]](dict[str, str], "live.adapted")
    """The setting `model_file` before ("from") and after ("to") the last adaptation."""

    def __init__(self, model: ModelStage) -> None:
        super().__init__(model.state)
        self._model, self.settings = model, model.settings
        self.reset()

    @property
    def model_path(self) -> Path | None:
        return self.settings.model_file or self._built_model()

    @property
    def complete(self) -> bool:
        """Not while a day's CT is chosen and the model has yet to be adapted to it."""
        path, is_pending = self.model_path, self.settings.day and not self._is_adapted()
        return bool(path and path.is_file()) and not self.missing() and not is_pending

    def missing(self) -> str:
        if not (path := self.model_path):
            return NO_MODEL
        if self._is_adapted() and path.name != self._adapted_name():
            return _(
                "The model or today's CT has changed since adapting: adapt again, or empty "
                "Model file."
            )
        return ""

    def missing_to_adapt(self) -> str:
        if not self._planning_model():
            return NO_MODEL
        return "" if self.settings.day else _("Choose today's CT.")

    def reset(self) -> None:
        self._read: tuple[str, MotionModel] | None = None

    def read_model(self) -> MotionModel:
        """Kept until its file changes, as the panel describes it at every refresh."""
        path = required(self.model_path, _("The model"))
        if not self.settings.model_file and not path.exists():
            raise InputError(_("The model's file has left the working folder: build it again."))
        fingerprint = fingerprints.of_path(path)
        if not self._read or self._read[0] != fingerprint:
            self._read = fingerprint, read_model(path)
        return self._read[1]

    def adapt(self) -> Job[AdaptResult]:
        """Always from the planning model, so that one day's changes do not pass to the next."""
        yield from self.begin(check=False)
        if missing := self.missing_to_adapt():
            raise InputError(missing)
        settings, output = self.settings, self.work_folder / self._adapted_name()
        record = {"from": self._planning_file(), "to": str(output)}
        model = required(self._planning_model(), _("The model"))
        day = required(settings.day, _("Today's CT"))
        contours = [settings.day_contours] if settings.day_contours else []
        result = yield from self.call(adapt, model, day, output, contours)
        settings.model_file, self._adapted = output, record
        adapted = _("Adapted on phase {phase:g}%.").format(phase=result.adapted_on)
        self.message = " ".join([adapted, *result.notes])
        return result

    def _built_model(self) -> Path | None:
        return self._model.model_path if self._model.done else None

    def _is_adapted(self) -> bool:
        return bool(self._adapted and Path(self._adapted["to"]) == self.settings.model_file)

    def _planning_file(self) -> str:
        """What the setting `model_file` held before any adaptation."""
        if self._adapted and self._is_adapted():
            return self._adapted["from"].strip()
        return str(self.settings.model_file or "")

    def _planning_model(self) -> Path | None:
        file = self._planning_file()
        return Path(file).absolute() if file else self._built_model()

    def _adapted_name(self) -> str:
        """Named after what it is made from."""
        paths = self._planning_model(), self.settings.day, self.settings.day_contours
        return f"adapted-{fingerprints.of_value(list(map(fingerprints.of_path, paths)))}.model"
