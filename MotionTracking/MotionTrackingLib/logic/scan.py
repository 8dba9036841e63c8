"""Read a 4DCT, with any corrections to its phase table, into a sequence."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import slicer
from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.io.file_table import FileRow
from anatomyrt.io.fourdct.table import PhaseSummary
from anatomyrt.io.storage.raw import read_raw
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.logic import sources
from anatomyrt.slicer_support.logic.jobs import Job, scratch_folder
from anatomyrt.slicer_support.logic.settings import Stored, required
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.slicer_support.scene import sequences, volumes
from anatomyrt.slicer_support.scene.dicom import DicomChoice, series_of
from anatomyrt.workflows.motion.viewing import FourDCTSummary, open_fourdct
from MotionTrackingLib.logic import scene_fourdct
from MotionTrackingLib.logic.settings import (
    DATABASE,
    FOURDCT_FILE,
    FOURDCT_FOLDER,
    SCENE,
    MotionSettings,
)

R = TypeVar("R")
BROWSER, CT = "Breathing cycle", "CT"
PLAYBACK_FPS = 5  # Ten phases then take two seconds, a quick breath.


@dataclass(frozen=True, kw_only=True)
class LoadedFourDCT(FourDCTSummary):
    images: list[str]
    """The fingerprint of each phase's image, which a corrected phase table does not change."""


@dataclass(frozen=True)
class SourceTables:
    """What was found in a source, and the user's corrections: a phase as typed, by series."""

    source: str
    rows: list[PhaseSummary]
    files: list[FileRow]
    corrections: dict[str, str]


def _upgrade_tables(stored: Any) -> Any:
    """In release 0.1.0 no phase could be confirmed."""
    return stored | {"rows": [{"confirmed": False} | row for row in stored["rows"]]}


class ScanStage(Stage[LoadedFourDCT]):
    key, title, result_type = "load", _("Load the 4DCT"), LoadedFourDCT
    _tables = Stored[SourceTables](SourceTables, "load.tables", _upgrade_tables)
    _database = Stored[str](str, "load.database")
    """The fingerprint of the files that were copied from the DICOM database.

    Importing the patient's plan or our own exports later must not put her 4DCT out of date.
    """

    def __init__(self, settings: MotionSettings) -> None:
        super().__init__(settings.state)
        self.settings = settings

    @property
    def source(self) -> Path | DicomChoice | Node | None:
        settings = self.settings
        if settings.fourdct_source == DATABASE:
            return settings.fourdct_dicom
        paths = {FOURDCT_FOLDER: settings.fourdct_folder, FOURDCT_FILE: settings.fourdct_file}
        return paths.get(settings.fourdct_source, settings.fourdct_node)

    @property
    def tables(self) -> SourceTables:
        """Of the chosen source; those of another never apply."""
        tables, source = self._tables, self._source_fingerprint()
        return tables if tables and tables.source == source else SourceTables(source, [], [], {})

    @property
    def percents(self) -> list[float]:
        return self.result.percents if self.result else []

    @property
    def browser(self) -> Node | None:
        """Plays the phases of every stage."""
        return self.results.find(BROWSER)

    @property
    def ct(self) -> Node | None:
        """Shows the browser's phase."""
        return self.results.find(CT)

    @property
    def has_new_series(self) -> bool:
        """Whether the database has changed for the patient since she was loaded from it."""
        source = self.source
        if not (isinstance(source, DicomChoice) and self.done and series_of(source)):
            return False
        return self._database != fingerprints.of_dicom(source)

    def require_phase(self, percent: float) -> None:
        if percent not in self.percents:
            phases = ", ".join(f"{each:g}" for each in self.percents)
            text = _("The 4DCT has no phase {phase:g}%: choose from {phases}.")
            raise InputError(text.format(phase=percent, phases=phases))

    def image(self, percent: float) -> str:
        self.require_phase(percent)
        return self.current.images[self.percents.index(percent)]

    def phase_volume(self, percent: float) -> Node | None:
        sequence = self.results.find(f"{CT} by phase")
        return sequence and sequence.GetDataNodeAtValue(f"{percent:g}")

    def inputs(self) -> Any:
        tables = self.tables
        return [tables.source, tables.corrections]

    def missing(self) -> str:
        return "" if self.source else _("Choose a 4DCT, or press Load sample to try the module.")

    def choose(self, fourdct: str | Path | DicomChoice | Node) -> None:
        settings = self.settings
        if isinstance(fourdct, DicomChoice):
            settings.fourdct_source, settings.fourdct_dicom = DATABASE, fourdct
        elif not isinstance(fourdct, str | Path):
            settings.fourdct_source, settings.fourdct_node = SCENE, fourdct
        elif Path(fourdct).is_file():
            settings.fourdct_source, settings.fourdct_file = FOURDCT_FILE, fourdct
        else:
            settings.fourdct_source, settings.fourdct_folder = FOURDCT_FOLDER, fourdct

    def correct_phases(self, corrections: dict[str, str]) -> None:
        """By series: a percentage, with ! to confirm it, or nothing to leave the series out."""
        self._tables = replace(self.tables, corrections=corrections)

    def add_new_images(self, stage: Stage[Any], export: Path) -> Job[None]:
        """A 4DCT that was changed in the scene is new to the planning system."""
        yield from sources.export_new_images(stage, self.current.fourdct, export)

    def load(self) -> Job[LoadedFourDCT]:
        yield from self.begin()
        if isinstance(self.source, DicomChoice) and series_of(self.source):
            self._database = fingerprints.of_dicom(self.source)
        # Noted now, as the inputs may change while the job runs.
        tables, fingerprint, output = self.tables, self.digest(), self.output_folder
        source = required(self.source, _("The 4DCT"))
        if isinstance(source, DicomChoice):
            source = yield from sources.from_database(self, source)
        elif not isinstance(source, Path):
            source = yield from self._copy_from_scene(source)
        with scratch_folder() as raw:
            opened = yield from self.call(open_fourdct, source, tables.corrections, output, raw)
            self._tables = replace(tables, rows=opened.rows, files=opened.files)
            if opened.problem:
                raise InputError(opened.problem.cause, *opened.problem.hints)
            summary, images = required(opened.summary, _("The 4DCT")), []
            frames: dict[float, Node] = {}
            for percent in summary.percents:
                yield from self.pause(len(frames) / len(summary.percents), _("Showing the phases"))
                ct = read_raw(raw / f"{percent:g}.npz")
                frames[percent] = volumes.set_volume(slicer.vtkMRMLScalarVolumeNode(), ct)
                images.append(fingerprints.of_node(frames[percent]))
        self._drop_later_work(images)
        self.finish(LoadedFourDCT(**vars(summary), images=images), fingerprint)
        self._add_nodes(frames)
        return self.current

    def _copy_from_scene(self, node: Node) -> Job[Path]:
        if node in self.results.nodes():
            raise InputError(
                _("That is this module's own copy: choose the 4DCT that it came from.")
            )
        nodes = scene_fourdct.members(node, self.results)
        named = scene_fourdct.named_volumes(nodes)
        proxies = filter(None, map(scene_fourdct.placement, nodes))  # One may lie under a study.
        return (yield from sources.volumes_from_scene(self, named, [*nodes, *proxies]))

    def _drop_later_work(self, images: list[str]) -> None:
        """Another 4DCT's contours or model must never lie over this one."""
        for stage in reversed(self.later):
            stage.discard()
        is_another = self.result and not {*images} & {*self.result.images}
        if is_another and self.settings.changed(*MotionSettings.OF_PATIENT):
            self.message = _("The last 4DCT's contours and patient settings were cleared.")
            self.settings.clear(*MotionSettings.OF_PATIENT)

    def _add_nodes(self, frames: dict[float, Node]) -> None:
        self.results.clear()
        browser = self.results.node(BROWSER, sequences.BROWSER)
        browser.SetPlaybackRateFps(PLAYBACK_FPS)
        browser.SetIndexDisplayFormat("%g")
        ct = sequences.add_sequence(self.results, browser, CT, frames.items())
        sequences.select_phase(browser, next(iter(frames)))
        volumes.set_window(ct, *volumes.LUNG_WINDOW)

    def _source_fingerprint(self) -> str:
        source = self.source
        if isinstance(source, DicomChoice):
            return fingerprints.of_value([source, self._database])
        if source is None or isinstance(source, Path):
            return fingerprints.of_path(source)
        parts = [
            [
                node.GetName(),
                fingerprints.of_node(node),
                fingerprints.of_place(scene_fourdct.placement(node)),
            ]
            for node in scene_fourdct.members(source, self.results)
        ]
        return fingerprints.of_value(sorted(parts))


class PhasedStage(Stage[R]):
    """A later stage, whose sequences play in the 4DCT's browser."""

    def __init__(self, scan: ScanStage, *needs: Stage[Any]) -> None:
        super().__init__(scan.state, *needs)
        self.scan, self.settings = scan, scan.settings

    def clear_nodes(self) -> None:
        sequences.remove_sequences(self.results, self.scan.browser)
        self.results.clear()

    def discard(self) -> None:
        self.clear_nodes()
        super().discard()
