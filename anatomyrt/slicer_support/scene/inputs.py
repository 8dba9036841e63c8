"""Nodes of the scene as a case, to hand to a workflow."""

from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.planning.case import Case
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.scene import segmentations, volumes


def case_id(*nodes: Node | None) -> str:
    """From their contents, as node names often hold the patient's name."""
    return f"scene-{fingerprints.of_value([fingerprints.of_node(node) for node in nodes])[:10]}"


def case_of(segmentation: Node, ct: Node | None = None, dose: Node | None = None) -> Case:
    if ct and volumes.is_dose(ct):
        raise InputError(_("{name} is a dose: choose a CT.").format(name=ct.GetName()))
    return Case(
        case_id(segmentation, ct, dose),
        segmentations.structures_of(segmentation),
        dose=volumes.volume_of(dose) if dose else None,
        ct=volumes.volume_of(ct) if ct else None,
    )
