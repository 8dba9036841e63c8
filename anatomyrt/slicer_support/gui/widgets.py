"""Slicer's and CTK's own widgets. With `desktop`, the only calls that need the application."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from anatomyrt.slicer_support.desktop import scene

Widget = Any


def open_file(path: Path) -> None:
    """In the system's browser or file manager."""
    qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path)))


def section(title: str, flat: bool = False) -> Widget:
    """Has the properties `text` and `collapsed`."""
    button = ctk.ctkCollapsibleButton()
    button.text = title
    button.flat = flat
    return button


def path_edit(name_filters: Sequence[str] | None) -> tuple[Widget, Widget]:
    """For a file, or with no filters a folder: the widget, and the line edit inside it.

    Listen to the line edit, as the widget signals nothing for an empty or half-typed path.
    """
    edit = ctk.ctkPathLineEdit()
    edit.showHistoryButton = False
    edit.minimumContentsLength = 10
    if name_filters:
        edit.filters = ctk.ctkPathLineEdit.Files
        edit.nameFilters = [*name_filters, _("All files") + " (*)"]
    else:
        edit.filters = ctk.ctkPathLineEdit.Dirs
    return edit, edit.findChild(qt.QLineEdit)


def node_selector(node_classes: Sequence[str]) -> Widget:
    """Has `currentNodeID`, `setCurrentNodeID`, `currentNodeIDChanged` and `setMRMLScene`."""
    selector = slicer.qMRMLNodeComboBox()
    selector.nodeTypes = list(node_classes)
    selector.showChildNodeTypes = False
    selector.noneEnabled = True
    selector.addEnabled = False
    selector.removeEnabled = False
    selector.setMRMLScene(scene())
    return selector


def scroll_area(widget: Widget) -> Widget | None:
    """The one of Slicer's module panel, which a widget lies in."""
    while widget and not widget.inherits("QScrollArea"):
        widget = widget.parentWidget()
    return widget


def add_to_layout_menu(layout_id: int, title: str, icon: Any) -> None:
    if window := slicer.util.mainWindow():
        action = window.findChild(qt.QMenu, "LayoutMenu").addAction(title)
        action.setData(layout_id)
        action.setIcon(icon)


def move_legends(outside: bool) -> None:
    """Slicer draws a legend over the curves, and a chart node cannot say otherwise."""
    if manager := slicer.app.layoutManager():
        for index in range(manager.plotViewCount):
            manager.plotWidget(index).plotView().chart().GetLegend().SetInline(not outside)


def play_bar() -> tuple[Widget, Widget]:
    """A sequence's buttons and slider. Each has `setMRMLSequenceBrowserNode`."""
    buttons = slicer.qMRMLSequenceBrowserPlayWidget()
    buttons.RecordingControlsVisible = False
    return buttons, slicer.qMRMLSequenceBrowserSeekWidget()
