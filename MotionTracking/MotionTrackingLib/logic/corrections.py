"""Contours that the user changed in Segment Editor, one segmentation node for each phase.

Each is tied to its phase's image, not to its percentage: it follows a corrected phase table, and
never applies to another 4DCT.
"""

from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.geometry.structure import Structure
from anatomyrt.io.images import write_segmentation
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.motion.model import SKIN
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.result_nodes import ResultNodes
from anatomyrt.slicer_support.scene import segmentations, volumes
from MotionTrackingLib.logic.scan import ScanStage


class Corrections:
    def __init__(self, scan: ScanStage) -> None:
        self._scan, self._state = scan, scan.state
        self._results = ResultNodes(scan.state, "corrections", _("Corrected contours"))

    def changed(self) -> dict[float, dict[str, str]]:
        """By phase, the fingerprint of each segment that is new or was edited."""
        by_phase = self._state.remembered(
            "corrections", lambda: {each: self._changed_on(each) for each in self._scan.percents}
        )
        return {percent: segments for percent, segments in by_phase.items() if segments}

    def editable(self, percent: float, contours: dict[str, Structure]) -> Node:
        """A segmentation of a phase's contours, with earlier corrections still in place."""
        image, kept = self._scan.image(percent), self._kept(percent)
        node = self._results.node(image, segmentations.SEGMENTATION)
        node.SetName(_("Contours on {phase:g}%").format(phase=percent))
        node.SetReferenceImageGeometryParameterFromVolumeNode(self._scan.ct)
        segmentations.set_structures(node, (contours | kept).values())
        self.hide()
        display = segmentations.set_look(node, outline=1, fill=0.2)
        display.SetSegmentVisibility2DFill(SKIN, False)
        display.SetVisibility(True)
        untouched = [fingerprints.of_segment(node, each) for each in contours if each not in kept]
        self._state[f"corrections.{image}"] = untouched
        return node

    def write(self, folder: Path) -> Path | None:
        """As the workflows take them; None if there are none."""
        if not (changed := self.changed()):
            return None
        with claim_folder(folder, "corrected contours", ["*.seg.nrrd"]).write() as scratch:
            for percent in changed:
                grid = volumes.volume_of(self._scan.phase_volume(percent)).grid
                kept = self._kept(percent).values()
                write_segmentation(scratch / f"{percent:g}.seg.nrrd", kept, grid)
        return folder

    def discard(self, percent: float) -> None:
        self._results.remove(self._scan.image(percent))

    def hide(self, but: float | None = None) -> None:
        """All, or all but one phase's."""
        kept = self._node(but) if but in self._scan.percents else None
        for node in self._results.nodes():
            if node is not kept:
                node.SetDisplayVisibility(False)

    def _node(self, percent: float) -> Node | None:
        return self._results.find(self._scan.image(percent))

    def _changed_on(self, percent: float) -> dict[str, str]:
        if not (node := self._node(percent)):
            return {}
        segmentation = node.GetSegmentation()
        untouched = self._state[f"corrections.{self._scan.image(percent)}"]
        return {
            segmentation.GetSegment(each).GetName(): fingerprint + fingerprints.of_place(node)
            for each in segmentation.GetSegmentIDs()
            if (fingerprint := fingerprints.of_segment(node, each)) not in untouched
        }

    def _kept(self, percent: float) -> dict[str, Structure]:
        changed = self._changed_on(percent)
        structures = segmentations.structures_of(self._node(percent)) if changed else {}
        return {name: structures[name] for name in changed}
