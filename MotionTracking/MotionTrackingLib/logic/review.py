"""Validate the model, and keep the reviewer's decision on each contour."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.io.validation_folder import read_record
from anatomyrt.motion.validation.leave_one_out import NO_MOTION
from anatomyrt.motion.validation.results import (
    ContourScore,
    JudgedContour,
    ReviewDecision,
    ValidationResult,
    Verdicts,
)
from anatomyrt.motion.validation.tolerances import DEFAULT_TOLERANCES
from anatomyrt.motion.validation.verdicts import judge_rows, summarise
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import Stored
from anatomyrt.slicer_support.scene import plots
from anatomyrt.slicer_support.state import Decision, Decisions
from anatomyrt.workflows.motion.validate import validate
from MotionTrackingLib.logic import anatomy_nodes
from MotionTrackingLib.logic.model import ModelStage
from MotionTrackingLib.logic.scan import PhasedStage

ACCEPTED, REJECTED = "accepted", "rejected"
SCORE_KEYS = ("structure", "phase", "source", "centre_mm", "dice", "percent_error", "hausdorff_mm")
SCORES = "review.rows"


@dataclass(frozen=True)
class RejectedContour:
    structure: str
    phase: float
    is_target: bool
    image: str


class ReviewStage(PhasedStage[ValidationResult]):
    key, title, result_type = "review", _("Validate and review"), ValidationResult
    _selected = Stored[str](str, "review.row")
    _rejected = Stored[dict[str, RejectedContour]](dict[str, RejectedContour], "review.rejected")

    def __init__(self, model: ModelStage) -> None:
        super().__init__(model.scan, model)
        self._model, self._decisions = model, Decisions(self.state, "review.decisions")
        self._judged: tuple[Any, list[JudgedContour]] = None, []

    @property
    def tolerances(self) -> dict[str, float]:
        return {key: getattr(self.settings, key) for key in DEFAULT_TOLERANCES}

    @property
    def rows(self) -> list[JudgedContour]:
        """Every structure on every phase: the targets, then the rest, each worst first."""
        if not self.fingerprint:
            return []
        key = self.state.text(SCORES), self.tolerances
        if key != self._judged[0]:
            rows = judge_rows(self._scores(), self.tolerances)
            self._judged = key, sorted(rows, key=lambda row: not row.is_target)
        return self._judged[1]

    @property
    def verdicts(self) -> Verdicts:
        return summarise(self.rows, self.current.judged_targets)

    @property
    def lacks_baseline(self) -> bool:
        """Whether the scores of assuming no motion are unknown."""
        return any(row.scored and not row.methods for row in self.rows)

    @property
    def selected(self) -> int | None:
        """The chosen row is remembered by name, as new tolerances reorder the rows."""
        items = [_item(row) for row in self.rows]
        return items.index(self._selected) if self._selected in items else None

    @property
    def complete(self) -> bool:
        return self.done and len(self.standing()) == len(self.rows)

    def decided(self) -> list[tuple[JudgedContour, Decision | None]]:
        """While the validation is out of date, so is every decision."""
        done = self.done
        return [(r, self._decisions.get(_item(r), _basis(r) if done else "")) for r in self.rows]

    def standing(self) -> list[ReviewDecision]:
        """The decisions that still hold."""
        return [
            ReviewDecision(
                phase=row.phase, structure=row.structure, decision=d.verdict, comment=d.comment
            )
            for row, d in self.decided()
            if d and not d.stale
        ]

    def rejected(self) -> list[RejectedContour]:
        """Rejections of contours on the loaded images that no validation has shown corrected.

        Unlike a standing decision, these outlast new tolerances, a rebuild and a reload.
        """
        images = self.scan.result.images if self.scan.result else []
        present = {row.contour for row in self.rows} if self.done else None
        return [
            each
            for contour, each in (self._rejected or {}).items()
            if each.image in images and (present is None or contour in present)
        ]

    def missing_for_itv(self) -> str:
        """Why no ITV may be exported, if a target's contour was rejected."""
        if not (targets := [each for each in self.rejected() if each.is_target]):
            return ""
        text = _(
            "The ITV would hold what you rejected ({contours}): correct it and validate, or "
            "accept it in {step}."
        )
        return text.format(contours=_listed(targets), step=self.reference)

    def validate(self) -> Job[ValidationResult]:
        yield from self.begin()
        built, names = self._model.current, self._model.structures
        fingerprint, folder = self.digest(), self.output_folder
        result = yield from self.call(
            validate, built.fourdct, folder, built.structures, report=False, options=built.options
        )
        scores = _read_scores(folder)
        in_order = {name: result.structures[name] for name in names}
        self.finish(replace(result, structures=in_order), fingerprint)
        self.state[SCORES] = scores
        del self._selected
        self.clear_nodes()
        anatomy_nodes.add_tracked(self.results, self.scan.browser, folder, result.phases, names)
        table = self.results.node("Validation scores", "vtkMRMLTableNode")
        plots.set_table(table, {key: [row[key] for row in scores] for key in SCORE_KEYS})
        return self.current

    def find(self, structure: str, phase: float) -> JudgedContour:
        self._require_done()
        for row in self.rows:
            if (row.structure, row.phase) == (structure, phase):
                return row
        text = _("The validation has no {name} on phase {phase:g}%: see scores().")
        raise InputError(text.format(name=structure, phase=phase))

    def select(self, index: int) -> JudgedContour:
        row, decision = self.decided()[index]
        if self._selected != _item(row):
            self._selected = _item(row)
            self.settings.comment = decision.comment if decision else ""
        return row

    def decide(self, row: JudgedContour, verdict: str, comment: str) -> None:
        self._decisions.record(_item(row), verdict, comment, _basis(row))
        rejected = self._rejected or {}
        rejected.pop(row.contour, None)
        if verdict == REJECTED:
            image = self.scan.image(row.phase)
            rejected[row.contour] = RejectedContour(row.structure, row.phase, row.is_target, image)
        self._rejected = rejected

    def accept_passing(self) -> None:
        self._require_done()
        rejected = self._rejected or {}
        for row, decision in self.decided():
            is_open = not decision or (decision.stale and decision.verdict == ACCEPTED)
            if row.passed and is_open and row.contour not in rejected:
                self.decide(row, ACCEPTED, _("with all that pass"))

    def _require_done(self) -> None:
        if not self.done:
            raise InputError(_("There is no up-to-date validation to review: validate first."))

    def _scores(self) -> list[ContourScore]:
        """Release 0.1.0 kept the scores of assuming no motion only in the working folder."""
        stored = self.state[SCORES]
        if any(row["methods"] is None for row in stored):
            with suppress(InputError):
                return _read_scores(Path(self.current.folder))
        return [ContourScore.from_json(row | {"methods": row["methods"] or {}}) for row in stored]


def describe_rejected(contours: Sequence[RejectedContour]) -> str:
    text = _("Rejected, but still in the model: {contours}.")
    return text.format(contours=_listed(contours)) if contours else ""


def _listed(contours: Sequence[RejectedContour]) -> str:
    text = _("{name} on {phase:g}%")
    return ", ".join(text.format(name=each.structure, phase=each.phase) for each in contours)


def _read_scores(folder: Path) -> list[ContourScore]:
    """Of the other methods, a verdict needs only the scores of assuming no motion."""
    return [
        replace(row, methods={name: m for name, m in row.methods.items() if name == NO_MOTION})
        for row in read_record(folder).rows
    ]


def _item(row: JudgedContour) -> str:
    return f"{row.phase:g}% {row.structure}"


def _basis(row: JudgedContour) -> str:
    """A decision also lapses when new tolerances change the row's check."""
    return f"{row.fingerprint} {row.passed}"
