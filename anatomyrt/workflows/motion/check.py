"""Checks whether a 4DCT is fit to use."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from anatomyrt.arguments import checked
from anatomyrt.errors import Hint, InputError
from anatomyrt.io.dicom.patient import patient_label, patient_of
from anatomyrt.io.fourdct import fourdct_from
from anatomyrt.io.fourdct.table import Corrections, find_phases
from anatomyrt.io.recordings.traces import read_trace
from anatomyrt.motion.fourdct import FourDCT
from anatomyrt.motion.management.artefacts import (
    artefact_notes,
    at_targets,
    can_be_checked,
    drawn_heights,
    find_artefacts,
)
from anatomyrt.motion.management.breathing import Breaths, breathing_notes
from anatomyrt.motion.management.results import ScanCheck
from anatomyrt.motion.results import Artefact
from anatomyrt.progress import Progress, silent, span
from anatomyrt.verdicts import FAILED, NOT_JUDGED, PASSED


@checked
@dataclass(frozen=True, kw_only=True)
class TraceOptions:
    """What a breathing trace's file may not say."""

    scanned_s: tuple[float, ...] | None = None
    """When the scan began and ended, from the start of the trace. By default, a .vxp's marks."""
    inhale: str | None = None
    """Whether the file's numbers go "up" or "down" on inhaling. By default, as it suggests."""
    same_patient: bool = False
    """Whether the trace is this patient's, although its Patient ID is not the 4DCT's."""


TRACE_DEFAULTS: TraceOptions = TraceOptions()
CONFIRMED_PATIENT = "The trace has another Patient ID, and was confirmed as this patient's."
UPSIDE_DOWN = "With its format's sign, the trace rests at inhale, so it may be upside down"


@dataclass(frozen=True, eq=False)
class Recording:
    breaths: Breaths
    notes: list[str]
    patient_id: str = field(repr=False)
    sign_in_doubt: bool = False
    same_patient: bool = False

    def require_sign(self) -> None:
        """Regularity hardly depends on the sign, but a gate's duty cycle and motion do."""
        if self.sign_in_doubt:
            raise InputError(
                UPSIDE_DOWN, Hint("say which way the file's numbers go on inhaling", "inhale")
            )

    def require_patient(self, images: FourDCT) -> None:
        """An RPM's id is typed by hand and outlives anonymising, so the user may overrule it."""
        if self._names_another(images) and not self.same_patient:
            raise InputError(
                "The trace's Patient ID is not the 4DCT's",
                Hint("give this patient's trace", "trace"),
                Hint("confirm that it is", "same_patient"),
            )

    def notes_beside(self, images: FourDCT) -> list[str]:
        return [*([CONFIRMED_PATIENT] if self._names_another(images) else ()), *self.notes]

    def _names_another(self, images: FourDCT) -> bool:
        origin = images.phases[0].origin
        ids = self.patient_id, patient_of(origin)[1] if origin else ""
        return len({each.strip().casefold() for each in ids} - {""}) > 1


@checked
def check_scan(
    fourdct: Path | str,
    structures: Sequence[Path | str] = (),
    *,
    trace: Path | str | None = None,
    trace_options: TraceOptions = TRACE_DEFAULTS,
    phase_table: Corrections = None,
    show_name: bool = False,
    progress: Progress = silent,
) -> ScanCheck:
    """Find a 4DCT's sorting artefacts, and judge the breathing that a trace recorded.

    Args:
        fourdct: A DICOM folder, a .seq.nrrd file, or a folder of volumes named by phase.
        structures: Contours, as for `read_fourdct`, to tell which artefacts are at a target.
        trace: A Varian RPM .vxp, a DICOM respiratory waveform, or a table of time_s and values.
        trace_options: When the scan ran, which way is inhale, and whose trace it is.
        phase_table: Corrects which series is which phase, as for `read_fourdct`.
        show_name: Whether to put the patient's DICOM name and id beside the case id.
        progress: Called with the fraction done and what is being done.

    Returns:
        The verdict, each artefact's phase and slice, and how regular the breathing was.
    """
    recording = read_breathing(trace, trace_options)
    table = find_phases(Path(fourdct), phase_table, span(progress, 0, 0.2))
    # Artefacts can upset the order of the lung volumes, so a doubt about it must not stop this.
    images = fourdct_from(table, structures, span(progress, 0.2, 0.7), ask=False)
    if recording:
        recording.require_patient(images)
    progress(0.7, "Looking for sorting artefacts")
    artefacts = at_targets(find_artefacts(images.phases), drawn_heights(images))
    return judge_scan(images, artefacts, recording, images.notes, show_name)


def read_breathing(path: Path | str | None, options: TraceOptions) -> Recording | None:
    if options.inhale not in (None, "up", "down"):
        raise InputError(f"Inhale cannot be {options.inhale}", Hint("say up or down", "inhale"))
    if not path:
        if options.inhale or options.scanned_s is not None or options.same_patient:
            raise InputError("There is no trace for those settings", Hint("give it", "trace"))
        return None
    trace = read_trace(Path(path))
    scanning, notes = trace.scanning, list(trace.notes)
    if len(trace.columns) > 1:
        notes.append(f"The breathing is read from the trace's column {trace.signal_column}.")
    if options.scanned_s is not None:
        seconds, ends = trace.times_s - trace.times_s[0], np.ravel(options.scanned_s)
        if len(ends) != 2 or not (scanning := (ends[0] <= seconds) & (seconds <= ends[1])).any():
            raise InputError(
                f"The scan's times are not within the trace's {seconds[-1]:.0f} s",
                Hint("give its start and end in seconds from the start of the trace", "scanned_s"),
            )
    elif scanning is not None:
        notes.append("The scan is taken to run while the TTL input differs from its first value.")
    inhale_up = trace.inhale_up
    if options.inhale:
        inhale_up = (options.inhale == "up") != trace.negated
        notes.append(f"As stated, the file's numbers go {options.inhale} on inhaling.")
    during = None if scanning is None else scanning[trace.usable]
    breaths = Breaths.of(*trace.signal, inhale_up, during, trace.unit)
    in_doubt = not options.inhale and breaths.seems_upside_down
    if in_doubt:
        notes.insert(0, f"{UPSIDE_DOWN}.")
    return Recording(breaths, notes, trace.patient_id, in_doubt, options.same_patient)


def judge_scan(
    images: FourDCT,
    artefacts: list[Artefact],
    recording: Recording | None,
    notes: Sequence[str],
    show_name: bool,
) -> ScanCheck:
    sorting = FAILED if artefacts else PASSED if can_be_checked(images.phases) else NOT_JUDGED
    breathing = recording.breaths.summary() if recording else None
    found = [*artefact_notes(artefacts), *(breathing_notes(breathing) if breathing else ())]
    found += recording.notes_beside(images) if recording else []
    if sorting == NOT_JUDGED:
        found.append("There are too few phases or slices to look for sorting artefacts.")
    breathing_fails = breathing and FAILED in (breathing.regular, breathing.typical)
    return ScanCheck(
        verdict=FAILED if breathing_fails else sorting,
        sorting=sorting,
        artefacts=artefacts,
        breathing=breathing,
        phases=[phase.percent for phase in images.phases],
        case_id=images.id,
        patient=patient_label(images.id, images.phases[0].origin, show_name),
        notes=[*found, *notes],
        synthetic=images.synthetic,
    )
