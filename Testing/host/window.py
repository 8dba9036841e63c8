"""The part of Slicer's main window that a module gets on a screen of 1366 x 768."""

from PySide6 import QtWidgets
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPalette

from Testing.host.views import PlotView
from Testing.host.widgets import ctkCollapsibleButton

SCREEN = (1366, 768)
CHROME = {"task bar": 40, "title": 30, "menus": 22, "two rows of tools": 72, "status bar": 22}
"""Heights in pixels, estimated for Windows 10. A sequence brings the second row of tools."""
LOGO_HEIGHT, PANEL_WIDTH = 48, 460
MIN_PLOT = (360, 200)
"""What axes, a legend beside them and legible curves need."""
ROLES = ("Window", "Base", "Button", "Text", "PlaceholderText", "Highlight", "Light", "Mid", "Dark")
THEMES = {  # From qSlicerStyle.cxx: the roles above, then disabled text and button text.
    "light": "ffffff ffffff fcfcfc 000000 808080 308cc6 c8c8c8 c8c8c8 aaaaaa bebebe bebebe",
    "dark": "323232 1e1e1e 323232 ffffff c0c0c0 3ca4ff 828284 2b2b2b 232323 6d6d6d b4b4b4",
}


def set_theme(name):
    *colours, disabled, disabled_button = (QColor(f"#{rgb}") for rgb in THEMES[name].split())
    by_role = dict(zip(ROLES, colours, strict=True))
    palette = QPalette(by_role["Button"], by_role["Window"])
    for role, colour in by_role.items():
        palette.setColor(getattr(QPalette, role), colour)
    for role in (QPalette.Text, QPalette.WindowText, QPalette.ButtonText):
        palette.setColor(role, by_role["Text"])
        palette.setColor(QPalette.Disabled, role, disabled)
    palette.setColor(QPalette.Disabled, QPalette.ButtonText, disabled_button)
    QtWidgets.QApplication.setPalette(palette)
    for widget in QtWidgets.QApplication.allWidgets():
        if widget.styleSheet():  # Which keeps the palette that it was set under.
            widget.setStyleSheet(widget.styleSheet())


def _folded(title):
    section = ctkCollapsibleButton()
    section.setText(title)
    section.setProperty("collapsed", True)
    return section


def _column(owner, *widgets):
    layout = QtWidgets.QVBoxLayout(owner)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(2)
    for widget in widgets:
        layout.addWidget(widget)
    return owner


class MainWindow(QtWidgets.QWidget):
    def __init__(self, viewport):
        super().__init__()
        set_theme("light")
        self.viewport, self.title = viewport, QtWidgets.QLabel(margin=8)
        self.title.setFixedHeight(LOGO_HEIGHT)
        self.scroll = QtWidgets.QScrollArea(widgetResizable=True)
        self.scroll.setFrameShape(QtWidgets.QFrame.NoFrame)
        self.scroll.setHorizontalScrollBarPolicy(Qt.ScrollBarAlwaysOff)
        self.scroll.setWidget(_column(QtWidgets.QWidget(), _folded("Help & Acknowledgement")))
        dock = _column(QtWidgets.QWidget(), self.title, self.scroll, _folded("Data Probe"))
        dock.setFixedWidth(PANEL_WIDTH)
        layout = QtWidgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(dock)
        layout.addWidget(viewport, 1)
        self.layout_menu = QtWidgets.QMenu(self, objectName="LayoutMenu")
        self.layout_menu.triggered.connect(lambda a: viewport.node.SetViewArrangement(a.data()))
        self.setFixedSize(SCREEN[0], SCREEN[1] - sum(CHROME.values()))
        self.show()

    def forget_layout(self, layout_id):
        """Each test loads its modules anew, which the desktop does once."""
        for action in self.layout_menu.actions():
            if action.data() == layout_id:
                self.layout_menu.removeAction(action)

    def misfits(self):
        """What would widen Slicer's window beyond the screen, or not be seen whole in it."""
        room, page, found = self.scroll.viewport().size(), self.scroll.widget(), []

        def require(what, needed, has):
            if needed > has:
                found.append(f"{what} needs {needed} px and has {has}.")

        require("The panel's width", page.minimumSizeHint().width(), room.width())
        for step in page.findChildren(ctkCollapsibleButton):
            if step.isVisible() and step.objectName().endswith("_section"):
                require(f"The height of “{step.text()}”", step.height(), room.height())
        require("The layout", self.viewport.minimumSizeHint().width(), self.viewport.width())
        for view in self.viewport.shown().values():
            if isinstance(view, PlotView):
                require("A plot's width", MIN_PLOT[0], view.width())
                require("A plot's height", MIN_PLOT[1], view.height())
        return found
