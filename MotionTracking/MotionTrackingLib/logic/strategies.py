"""Follow the targets once, then compare strategies as settings change."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from slicer.i18n import tr as _

from anatomyrt.errors import InputError, Problem
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.storage.raw import read_raw_case
from anatomyrt.io.strategy_file import read_basis
from anatomyrt.motion.management.basis import StrategyBasis
from anatomyrt.motion.management.margins import StrategySettings
from anatomyrt.motion.management.results import MotionFindings, Strategy
from anatomyrt.motion.management.strategies import compare_strategies
from anatomyrt.motion.results import StructureMotion
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.logic.jobs import Job, scratch_folder
from anatomyrt.slicer_support.logic.settings import Stored, required, typed_names, typed_numbers
from anatomyrt.slicer_support.scene import models, segmentations, sequences
from anatomyrt.workflows.motion.check import TraceOptions
from anatomyrt.workflows.motion.options import FourDCTOptions
from anatomyrt.workflows.motion.strategies import MISSED_BY, store_basis
from MotionTrackingLib.logic.anatomy_nodes import TRACKED_COLOUR
from MotionTrackingLib.logic.check import CheckStage
from MotionTrackingLib.logic.model import ModelStage
from MotionTrackingLib.logic.scan import PhasedStage
from MotionTrackingLib.logic.settings import MotionSettings

CHOSEN, DRAWN = "Chosen strategy", "Drawn IGTV"
FIELDS = tuple(field.name for field in fields(StrategySettings))
ERRORS = MotionSettings.systematic_mm, MotionSettings.random_mm, MotionSettings.delineation_mm
INNER_COLOUR, DRAWN_COLOUR, MISSED_COLOUR = (86, 180, 233), (60, 220, 90), (255, 50, 255)
PTV_OPACITY = 0.25


@dataclass(frozen=True)
class Followed:
    """With what an export needs in order to see the same 4DCT, contours and trace."""

    findings: MotionFindings
    basis: Path
    fourdct: Path
    structures: list[Path]
    options: FourDCTOptions
    igtvs: list[str]
    trace: Path | None
    trace_options: TraceOptions


@dataclass(frozen=True)
class Table:
    """The strategies for the settings with the fingerprint `key`, or why there are none."""

    key: str
    rows: list[Strategy]
    problem: Problem | None = None


class StrategyStage(PhasedStage[Followed]):
    key, title, result_type = "strategies", _("Compare strategies"), Followed
    _table = Stored[Table](Table, "strategies.table")
    _target = Stored[str](str, "strategies.target")

    def __init__(self, model: ModelStage, checking: CheckStage) -> None:
        super().__init__(model.scan, model.scan)
        self._model, self._checking = model, checking
        self._basis: tuple[str, StrategyBasis] | None = None

    @property
    def strategy_settings(self) -> StrategySettings:
        values = {name: getattr(self.settings, name) for name in FIELDS}
        values |= {each.key: typed_numbers(each, self.state) or () for each in ERRORS}
        values["phase_gate"] = typed_numbers(MotionSettings.phase_gate, self.state, is_range=True)
        return StrategySettings(**values)

    @property
    def table_key(self) -> str:
        """Of all that the rows and the contours on show depend on."""
        typed = [getattr(self.settings, name) for name in FIELDS]
        return fingerprints.of_value([self.fingerprint, typed, self.settings.strategy])

    @property
    def table(self) -> Table | None:
        """As last updated."""
        return self._table if self.result else None

    @property
    def needs_update(self) -> bool:
        return bool(self.result) and (not self._table or self._table.key != self.table_key)

    @property
    def is_ready(self) -> bool:
        """Whether new settings can be tried with no more work on the images."""
        return self.done and self.current.basis.exists()

    @property
    def chosen(self) -> list[Strategy]:
        """A row for each target."""
        rows = self.table.rows if self.table else []
        return [row for row in rows if row.strategy == self.settings.strategy]

    @property
    def motion(self) -> Mapping[str, StructureMotion]:
        return self.result.findings.structures if self.result else {}

    @property
    def shown_target(self) -> str:
        name = self._target or ""
        return name if name in self.motion else next(iter(self.motion), "")

    @property
    def shown_motion(self) -> StructureMotion | None:
        return self.motion.get(self.shown_target)

    @property
    def drawn_names(self) -> list[str]:
        """Of the nodes that lie over the CT."""
        return [CHOSEN, DRAWN, *map(_on_phase, self.motion)]

    def viewpoint(self) -> tuple[list[float], float, tuple[float, ...]]:
        """For `look_at`: from the front left, with room for a PTV."""
        motion = required(self.shown_motion, _("The target"))
        size_mm = 2 * (motion.side_mm + motion.peak_to_peak_mm) + 30
        return motion.mid_position_mm, size_mm, (0.5, -1, 0.2)

    def inputs(self) -> Any:
        return [self._model.inputs(), self._checking.inputs(), typed_names(self.settings.igtvs)]

    def missing(self) -> str:
        return self._model.missing()

    def reset(self) -> None:
        self._basis = None

    def change(self, values: Mapping[str, Any]) -> None:
        """From values as `StrategySettings` takes them."""
        StrategySettings(**values)
        for name, value in values.items():
            if isinstance(getattr(MotionSettings, name).default, str):
                value = "" if value is None else ", ".join(f"{v:g}" for v in np.ravel(value))
            setattr(self.settings, name, value)

    def choose(self, strategy: str, target: str) -> None:
        self.settings.strategy, self._target = strategy, target or self._target
        self.update()

    def follow(self) -> Job[None]:
        """The slow part. It checks the scan too, as it knows each target's whole path."""
        yield from self.begin()
        self.strategy_settings  # noqa: B018 (a slip in them is reported before the work)
        fingerprint, checked, folder = self.digest(), self._checking.digest(), self.output_folder
        fourdct, structures, options = yield from self._model.arguments(folder)
        igtvs, path = typed_names(self.settings.igtvs), folder / "strategies.basis"
        trace = self.settings.trace, self._checking.trace_options
        with scratch_folder() as raw:
            findings = yield from self.call(
                store_basis, fourdct, path, raw, structures, igtvs, *trace, options
            )
            drawn = read_raw_case(raw).structures
        followed = Followed(findings, path, fourdct, structures, options, igtvs, *trace)
        self.finish(followed, fingerprint)
        self._basis = None
        del self._table
        self._checking.keep(findings.check, self._read_basis().breaths, checked)
        self._add_nodes(drawn)

    def update(self) -> None:
        """Make the rows, and the contours on show, those of the present settings."""
        if not self.needs_update:
            return
        key = self.table_key
        try:
            comparison = compare_strategies(self._read_basis(), self.strategy_settings)
        except InputError as error:
            self._table = Table(key, [], error.problem)
            self.results.remove(CHOSEN)
            return
        self._table = Table(key, comparison.strategies)
        made, shown = comparison.structures, []
        for row in self.chosen:
            shown += [replace(made[row.internal], colour=INNER_COLOUR), made[row.ptv]]
        node = self.results.node(CHOSEN, segmentations.SEGMENTATION)
        segmentations.set_structures(node, shown)
        node.CreateClosedSurfaceRepresentation()
        display = segmentations.set_look(node, in_3d=True)
        for each in shown:
            display.SetSegmentOpacity3D(each.name, PTV_OPACITY)

    def require_rows(self) -> list[Strategy]:
        table = required(self.table, _("The comparison"))
        if table.problem:
            raise InputError(table.problem.cause, *table.problem.hints)
        return list(table.rows)

    def _read_basis(self) -> StrategyBasis:
        if not self._basis or self._basis[0] != self.fingerprint:
            if not self.current.basis.exists():
                raise InputError(
                    _("The comparison's file has left the working folder: press Compare.")
                )
            self._basis = self.fingerprint, read_basis(self.current.basis)
        return self._basis[1]

    def _add_nodes(self, drawn: Mapping[str, Structure]) -> None:
        self.clear_nodes()
        basis = self._read_basis()
        for name, target in basis.targets.items():
            phases = enumerate(basis.percents)
            meshes = ((p, models.polydata_of(target.track.on_phase(j))) for j, p in phases)
            node = sequences.add_models(self.results, self.scan.browser, _on_phase(name), meshes)
            models.set_look(node, TRACKED_COLOUR, outline=1)
        if drawn:
            missed = [name for name in drawn if name.startswith(MISSED_BY)]
            coloured = (
                replace(each, colour=MISSED_COLOUR if name in missed else DRAWN_COLOUR)
                for name, each in drawn.items()
            )
            node = self.results.node(DRAWN, segmentations.SEGMENTATION)
            display = segmentations.set_look(segmentations.set_structures(node, coloured), 1, 0.6)
            for name in drawn:
                display.SetSegmentVisibility2DFill(name, name in missed)


def _on_phase(target: str) -> str:
    return f"{target} on this phase"
