"""A 4DCT that is already in the scene: a sequence, or separate volumes."""

import re

import slicer
from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.result_nodes import ResultNodes
from anatomyrt.slicer_support.scene import sequences, space, volumes


def members(node: Node, ours: ResultNodes) -> list[Node]:
    """What a choice stands for: a sequence, or every volume like this one in its folder."""
    if node.IsA(sequences.SEQUENCE):
        return [node]
    for browser in slicer.util.getNodesByClass(sequences.BROWSER):
        if sequence := browser.GetSequenceNode(node):
            return [sequence]
    made = ours.nodes()
    return [
        other
        for other in slicer.util.getNodesByClass(volumes.VOLUME)
        if other.GetClassName() == volumes.VOLUME
        and other not in made
        and not volumes.is_dose(other)
        and _family(other) == _family(node)
    ]


def named_volumes(nodes: list[Node]) -> dict[str, Volume]:
    """By file name, from which the phase table reads the phase."""
    if len(nodes) == 1 and nodes[0].IsA(sequences.SEQUENCE):
        named = _frames(nodes[0])
    else:
        named = [(node.GetName(), volumes.volume_of(node)) for node in nodes]
    by_file = {re.sub(r"[^\w%.,= ()-]", " ", name)[:100].strip(" ."): v for name, v in named}
    if len({name.lower() for name in by_file}) < len(named):
        raise InputError(
            _("Two of the volumes have the same name: give each its phase, as in CT 30%.")
        )
    return by_file


def placement(node: Node) -> Node | None:
    """A sequence's frames are shown wherever its proxy node is."""
    proxies = (b.GetProxyNode(node) for b in slicer.util.getNodesByClass(sequences.BROWSER))
    return next(filter(None, proxies), None) if node.IsA(sequences.SEQUENCE) else None


def _frames(sequence: Node) -> list[tuple[str, Volume]]:
    proxy, unit = placement(sequence), "%" if sequence.GetIndexUnit() == "%" else ""
    to_world = space.node_to_world(proxy) if proxy else None
    return [
        (
            f"CT {sequence.GetNthIndexValue(n)}{unit}",
            volumes.volume_of(sequence.GetNthDataNode(n), to_world),
        )
        for n in range(sequence.GetNumberOfDataNodes())
    ]


def _family(node: Node) -> tuple[int, tuple[int, ...]]:
    """The subject hierarchy parent, such as a study, and the size of a slice."""
    hierarchy, image = desktop.scene().GetSubjectHierarchyNode(), node.GetImageData()
    item = hierarchy.GetItemByDataNode(node)
    parent = hierarchy.GetItemParent(item) if item else hierarchy.GetSceneItemID()
    return parent, image.GetDimensions()[:2] if image else ()
