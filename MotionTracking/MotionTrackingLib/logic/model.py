"""Propagate the contours to every phase, take corrections, and build the model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.io.images import read_structures
from anatomyrt.io.model_file import read_model
from anatomyrt.motion.results import BuildResult, StructureMotion
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import Stored, typed_names
from anatomyrt.workflows.motion.build import build
from anatomyrt.workflows.motion.contours import export_contours
from anatomyrt.workflows.motion.options import FourDCTOptions
from MotionTrackingLib.logic import anatomy_nodes
from MotionTrackingLib.logic.contours import ContourSource
from MotionTrackingLib.logic.corrections import Corrections
from MotionTrackingLib.logic.scan import PhasedStage, ScanStage
from MotionTrackingLib.logic.settings import AS_SCANNED


@dataclass(frozen=True)
class BuiltModel:
    """With what later workflows need in order to see the same 4DCT and contours."""

    summary: BuildResult
    fourdct: Path
    structures: list[Path]
    options: FourDCTOptions


class ModelStage(PhasedStage[BuiltModel]):
    key, title, result_type = "build", _("Contour and build the model"), BuiltModel
    viewpoint = Stored[list[Any]](list[Any], "build.viewpoint")
    """For `look_at`."""

    def __init__(self, scan: ScanStage) -> None:
        super().__init__(scan, scan)
        self.contours, self.corrections = ContourSource(scan), Corrections(scan)

    def upgrade(self, stored: Any) -> Any:
        """Release 0.1.0 kept the arguments inside the summary, and knew one target."""
        if not (arguments := stored.get("arguments")):
            return stored
        summary = {"targets": [stored["target"]] if stored["target"] else []} | stored
        return arguments | {"summary": summary, "options": arguments}

    @property
    def model_path(self) -> Path | None:
        return Path(self.result.summary.model) if self.result else None

    @property
    def target(self) -> str:
        """The one that the gate follows, if any."""
        return (self.result.summary.target or "") if self.result else ""

    @property
    def structures(self) -> list[str]:
        """In the order of their colours: the target first."""
        names = self.result.summary.structures if self.result else {}
        return sorted(names, key=lambda name: name != self.target)

    @property
    def motion(self) -> dict[str, StructureMotion]:
        """Of each structure, and then of each point."""
        if not self.result:
            return {}
        summary = self.result.summary
        return {name: summary.structures[name] for name in self.structures} | {**summary.points}

    def inputs(self) -> Any:
        settings = self.settings
        return [
            self.contours.fingerprint(),
            self.corrections.changed(),
            fingerprints.of_path(settings.points),
            settings.position,
            settings.vertices,
            settings.interior,
            *typed_names(settings.targets),
        ]

    def missing(self) -> str:
        return self.contours.missing()

    def build(self) -> Job[None]:
        yield from self.begin()
        fingerprint, output = self.digest(), self.output_folder / "motion.model"
        fourdct, structures, options = yield from self.arguments(self.output_folder)
        summary = yield from self.call(
            build, fourdct, output, structures, interior=self.settings.interior, options=options
        )
        self.finish(BuiltModel(summary, fourdct, structures, options), fingerprint)
        model = read_model(output)
        self.clear_nodes()
        self.viewpoint = [*anatomy_nodes.viewpoint(model)]
        anatomy_nodes.add_anatomy(self.results, self.scan.browser, model, self.structures)

    def contours_to_edit(self, percent: float) -> Job[Node]:
        yield from self.begin()
        self.scan.require_phase(percent)
        output = self.output_folder / f"contours {percent:g}.seg.nrrd"
        fourdct, structures, options = yield from self.arguments(self.output_folder)
        yield from self.call(export_contours, fourdct, output, percent, structures, options=options)
        return self.corrections.editable(percent, read_structures(output))

    def arguments(self, folder: Path) -> Job[tuple[Path, list[Path], FourDCTOptions]]:
        """For any workflow on this 4DCT. What comes from the scene is written under `folder`."""
        settings, loaded = self.settings, self.scan.current
        options = FourDCTOptions(
            targets=tuple(typed_names(settings.targets)),
            points=settings.points,
            phase_table=loaded.phase_table,
            corrections=self.corrections.write(folder / "corrections"),
            cache=self.work_folder / "cache",
            vertices=settings.vertices,
            position="" if settings.position == AS_SCANNED else settings.position,
        )
        structures = yield from self.contours.paths(self, folder)
        return loaded.fourdct, structures, options
