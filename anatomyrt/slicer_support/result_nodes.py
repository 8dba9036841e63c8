"""A step's result nodes: ordinary MRML nodes in one subject hierarchy folder, reused on rerun."""

from urllib.parse import quote, unquote

from slicer.i18n import tr as _

from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.state import NODE_CLASS, State

FOLDER_ATTRIBUTE = "AnatomyRT.Folder"
ROLE_PREFIX = "result/"


class ResultNodes:
    """Nodes are known by the name they were made with, whatever the user renames them to."""

    def __init__(self, state: State, key: str, title: str) -> None:
        self._state, self._key, self._title = state, key, title

    def find(self, name: str) -> Node | None:
        return self._state.node(self._role(name))

    def node(self, name: str, node_class: str, folder: str = "") -> Node:
        """The node of that name, made if need be, in a subfolder if one is named."""
        if node := self.find(name):
            return node
        return self.adopt(name, desktop.scene().AddNewNodeByClass(node_class, name), folder)

    def adopt(self, name: str, node: Node, folder: str = "") -> Node:
        self._state.set_node(self._role(name), node)
        if not node.GetHideFromEditors() and not node.IsA("vtkMRMLPlotSeriesNode"):
            hierarchy, parent = desktop.scene().GetSubjectHierarchyNode(), self._folder(make=True)
            if folder:
                parent = _child_folder(parent, folder, folder, make=True)
            item = hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(parent, node)
            hierarchy.SetItemParent(item, parent)
        return node

    def names(self) -> list[str]:
        node, prefix = self._state.parameter_node, self._role("")
        names = [unquote(role.removeprefix(prefix)) for role in _roles(node, prefix)]
        return [name for name in names if self.find(name)]

    def nodes(self) -> list[Node]:
        return [self.find(name) for name in self.names()]

    def remove(self, name: str) -> None:
        if node := self.find(name):
            self._state.set_node(self._role(name), None)
            remove_node(node)

    def clear(self) -> None:
        for name in sorted(self.names(), key=lambda name: _removal_order(self.find(name))):
            self.remove(name)
        if folder := self._folder(make=False):
            _remove_empty_folders(folder)

    def mark_stale(self, stale: bool) -> None:
        hierarchy, name = desktop.scene().GetSubjectHierarchyNode(), self._title
        name += " " + _("(out of date)") if stale else ""
        if (folder := self._folder(make=False)) and hierarchy.GetItemName(folder) != name:
            hierarchy.SetItemName(folder, name)

    def _role(self, name: str) -> str:
        return f"{ROLE_PREFIX}{self._key}/{quote(name, safe='')}"

    def _folder(self, make: bool) -> int:
        top, module = (
            desktop.scene().GetSubjectHierarchyNode().GetSceneItemID(),
            self._state.module_name,
        )
        root = _child_folder(top, module, module, make)
        return root and _child_folder(root, self._key, self._title, make)


def result_nodes(module_name: str) -> list[Node]:
    """Of all a module's steps. Adds nothing to a scene that the module has not been used in."""
    node = desktop.scene().GetSingletonNode(module_name, NODE_CLASS)
    return list(filter(None, map(node.GetNodeReference, _roles(node, ROLE_PREFIX)))) if node else []


def _roles(node: Node, prefix: str) -> list[str]:
    roles = map(node.GetNthNodeReferenceRole, range(node.GetNumberOfNodeReferenceRoles()))
    return [role for role in roles if role.startswith(prefix)]


def remove_node(node: Node) -> None:
    """Remove a node with its display and storage nodes."""
    owned = [node]
    if node.IsA("vtkMRMLDisplayableNode"):
        owned += map(node.GetNthDisplayNode, range(node.GetNumberOfDisplayNodes()))
    if node.IsA("vtkMRMLStorableNode"):
        owned.append(node.GetStorageNode())
    for each in owned:
        if each and each.GetScene():
            desktop.scene().RemoveNode(each)


def _removal_order(node: Node) -> int:
    """Browsers first, or they would make new proxies; colour tables after what they colour."""
    return -1 if node.IsA("vtkMRMLSequenceBrowserNode") else int(node.IsA("vtkMRMLColorNode"))


def _children(parent: int) -> list[int]:
    children: list[int] = []
    desktop.scene().GetSubjectHierarchyNode().GetItemChildren(parent, children)
    return children


def _child_folder(parent: int, key: str, title: str, make: bool) -> int:
    hierarchy = desktop.scene().GetSubjectHierarchyNode()
    for child in _children(parent):
        if hierarchy.GetItemAttribute(child, FOLDER_ATTRIBUTE) == key:
            return child
    if not make:
        return 0
    folder = hierarchy.CreateFolderItem(parent, title)
    hierarchy.SetItemAttribute(folder, FOLDER_ATTRIBUTE, key)
    return int(folder)


def _remove_empty_folders(item: int) -> None:
    """Whatever the user has moved into our folders stays."""
    hierarchy = desktop.scene().GetSubjectHierarchyNode()
    for child in _children(item):
        _remove_empty_folders(child)
    if hierarchy.GetItemAttribute(item, FOLDER_ATTRIBUTE) and not _children(item):
        hierarchy.RemoveItem(item)
