"""Whether the scan is fit to use."""

from typing import Any

from slicer.i18n import tr as _

from anatomyrt.motion.management.breathing import Breaths
from anatomyrt.motion.management.results import ScanCheck
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import Stored, typed_numbers
from anatomyrt.workflows.motion.check import TraceOptions, check_scan, read_breathing
from MotionTrackingLib.logic import charts
from MotionTrackingLib.logic.model import ModelStage
from MotionTrackingLib.logic.scan import PhasedStage
from MotionTrackingLib.logic.settings import INHALES, MotionSettings


class CheckStage(PhasedStage[ScanCheck]):
    key, title, result_type = "check", _("Check the scan"), ScanCheck
    _confirmed = Stored[str](str, "check.confirmed")
    """The fingerprint of the trace and the 4DCT that the user said are of one patient."""

    def __init__(self, model: ModelStage) -> None:
        super().__init__(model.scan, model.scan)
        self._contours = model.contours

    @property
    def trace_options(self) -> TraceOptions:
        scanned_s = typed_numbers(MotionSettings.scanned_s, self.state, is_range=True)
        inhale, confirmed = INHALES[self.settings.inhale], self.is_trace_confirmed
        return TraceOptions(scanned_s=scanned_s, inhale=inhale, same_patient=confirmed)

    @property
    def is_trace_confirmed(self) -> bool:
        return self._confirmed == self._pair()

    def confirm_trace(self) -> None:
        """Accept the chosen trace for the loaded 4DCT, though their Patient IDs differ."""
        self._confirmed = self._pair()

    def inputs(self) -> Any:
        settings = self.settings
        trace = fingerprints.of_path(settings.trace), settings.scanned_s, settings.inhale
        return [self._contours.fingerprint(), *trace, self.is_trace_confirmed]

    def missing(self) -> str:
        return self._contours.missing()

    def check(self) -> Job[ScanCheck]:
        yield from self.begin()
        loaded, fingerprint = self.scan.current, self.digest()
        trace, options = self.settings.trace, self.trace_options
        recording = read_breathing(trace, options)
        contours = yield from self._contours.paths(self, self.output_folder)
        result = yield from self.call(
            check_scan,
            loaded.fourdct,
            contours,
            trace=trace,
            trace_options=options,
            phase_table=loaded.phase_table,
        )
        self.keep(result, recording.breaths if recording else None, fingerprint)
        return result

    def keep(self, result: ScanCheck, breaths: Breaths | None, fingerprint: str) -> None:
        self.finish(result, fingerprint)
        self.clear_nodes()
        if breaths:
            charts.breathing(self.results, breaths)

    def _pair(self) -> str:
        return fingerprints.of_path(self.settings.trace) + self.scan.fingerprint
