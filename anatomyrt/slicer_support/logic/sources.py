"""Jobs that turn a choice in the DICOM database, or nodes of the scene, into one folder.

The copy lies in the working folder, so a saved scene outlasts the database and the nodes.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.storage.raw import write_raw, write_raw_case
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.logic.jobs import Job, scratch_folder
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.slicer_support.scene import dicom, inputs
from anatomyrt.workflows import scene_copies
from anatomyrt.workflows.scene_copies import NodeOrigin

SCENE_FOLDER = "scene"
NEW_IMAGES = "CT from the scene"


def from_database(stage: Stage[Any], choice: dicom.DicomChoice | None) -> Job[Path]:
    if not (files := dicom.files_of(choice) if choice else {}):
        raise InputError(_("That is not in the DICOM database: import it, and choose it again."))
    copy = stage.work_folder / "database" / fingerprints.of_dicom(choice)
    yield from stage.call(scene_copies.copy_files, files, copy)
    return copy


def case_from_scene(
    stage: Stage[Any], segmentation: Node, ct: Node | None = None, dose: Node | None = None
) -> Job[Path]:
    case = inputs.case_of(segmentation, ct, dose)
    origins = _origins([node for node in (ct, segmentation, dose) if node])
    copy = _scene_copy(stage, case.id, origins)
    with scratch_folder() as raw:
        write_raw_case(raw, case)
        yield from stage.call(scene_copies.store_case, raw, copy, origins)
    return copy


def volumes_from_scene(
    stage: Stage[Any], volumes: Mapping[str, Volume], nodes: Sequence[Node]
) -> Job[Path]:
    """`volumes` are by file name, and were taken from `nodes`: a sequence, or one for each."""
    places = [(name, v.grid.origin.tolist(), v.grid.axes.tolist()) for name, v in volumes.items()]
    name = fingerprints.of_value([sorted(places), inputs.case_id(*nodes)])
    origins = _origins(nodes)
    copy = _scene_copy(stage, name, origins)
    with scratch_folder() as raw:
        for count, (name, volume) in enumerate(volumes.items()):
            yield from stage.pause(count / len(volumes), _("Reading the scene"))
            write_raw(raw / f"{name}.npz", volume)
        yield from stage.call(scene_copies.store_volumes, raw, copy, origins)
    return copy


def export_new_images(stage: Stage[Any], source: Path, export: Path) -> Job[None]:
    """Call after a DICOM export. Adds the CT that it refers to, if that was made from the scene."""
    if source.parent.name == SCENE_FOLDER and (source / scene_copies.CT_FOLDER).is_dir():
        yield from stage.call(scene_copies.export_new_images, source, export / NEW_IMAGES)


def _origins(nodes: Sequence[Node]) -> list[NodeOrigin]:
    return [NodeOrigin(dicom.files_behind(node), dicom.attributes_above(node)) for node in nodes]


def _scene_copy(stage: Stage[Any], name: str, origins: Sequence[NodeOrigin]) -> Path:
    """A case without DICOM takes its id from this name."""
    known = [vars(origin) for origin in origins if origin.files or origin.attributes]
    return (
        stage.work_folder / SCENE_FOLDER / (fingerprints.of_value([name, known]) if known else name)
    )
