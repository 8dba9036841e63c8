"""Works the main window as a user does: by mouse and keyboard, on widgets that can be reached."""

import sys
import tempfile
import time
import traceback
from pathlib import Path

import slicer
import vtk
from PySide6 import QtWidgets
from PySide6.QtCore import QEvent, QObject, QPoint, QSignalBlocker, Qt, QUrl, Slot
from PySide6.QtGui import QDesktopServices
from PySide6.QtTest import QTest

from Testing.host import window
from Testing.host.pythonqt import unwrap, wrap
from Testing.host.widgets import ctkCollapsibleButton


class _Browser(QObject):
    def __init__(self):
        super().__init__()
        self.opened = []

    @Slot(QUrl)
    def visit(self, url):
        self.opened.append(url.toLocalFile())


def _set_quietly(texts):
    for widget, text in texts.items():
        with QSignalBlocker(widget):
            widget.setText(text)


class Host:
    """Widgets are found by object name, which is the key given to `Form`.

    Exceptions in slots and observers, and VTK errors, fail the next action or the test's end.
    """

    def __init__(self, application):
        self.application, self.scene = application, application.scene
        self.errors, self.installed, self.can_install = [], [], True
        self.browser, self.theme = _Browser(), "light"
        QDesktopServices.setUrlHandler("file", self.browser, "visit")
        slicer.packaging.pip_ensure = self._pip_ensure
        self._hook = sys.excepthook
        sys.excepthook = self._record

        @vtk.calldata_type(vtk.VTK_STRING)
        def record(caller, event, message):
            self.errors.append(message)

        self._observer = vtk.vtkOutputWindow.GetInstance().AddObserver("ErrorEvent", record)

    def _record(self, *error):
        self.errors.append("".join(traceback.format_exception(*error)))
        sys.__excepthook__(*error)

    def _pip_ensure(self, requirements, requester):
        if not self.can_install:
            raise RuntimeError("User declined package installation")
        self.installed.append(requirements)

    def finish(self):
        try:
            if database := vars(slicer).pop("dicomDatabase", None):
                database.closeDatabase()
            if self.theme != "light":
                window.set_theme("light")
            self.scene.Clear()
            self.application.unload_modules()
            self.settle()
        finally:
            sys.excepthook = self._hook
            vtk.vtkOutputWindow.GetInstance().RemoveObserver(self._observer)
            QDesktopServices.unsetUrlHandler("file")

    def settle(self):
        for _ in range(4):
            QtWidgets.QApplication.processEvents()
        QtWidgets.QApplication.sendPostedEvents(None, QEvent.DeferredDelete)
        errors, self.errors[:] = self.errors[:], []
        assert not errors, "\n".join(errors)

    def wait_until(self, condition, timeout_s=900):
        deadline = time.monotonic() + timeout_s
        self.settle()
        while not condition():
            assert time.monotonic() < deadline, "Timed out."
            time.sleep(0.02)
            self.settle()
        self.settle()

    def wait_for_job(self):
        panels = [w.panel for w in self.application.widgets.values() if getattr(w, "panel", 0)]
        self.wait_until(lambda: not any(panel.busy for panel in panels))

    def open(self, module_name):
        """Select a module, and return its panel."""
        self.application.select_module(module_name)
        self.settle()
        return self.application.selected.panel

    def widget(self, name):
        """The widget as product code sees it."""
        found = unwrap(self.application.selected.parent).findChildren(QtWidgets.QWidget, name)
        assert len(found) == 1, f"{len(found)} widgets are named {name}."
        return wrap(found[0])

    def reveal(self, name):
        """Unfold the sections round a widget, and scroll to it."""
        self.lay_out()
        widget = parent = unwrap(self.widget(name))
        while parent := parent.parentWidget():
            if isinstance(parent, ctkCollapsibleButton):
                parent.setProperty("collapsed", False)
        self.settle()
        self.application.scroll.ensureWidgetVisible(widget)
        return widget

    def _usable(self, name):
        widget = self.reveal(name)
        assert widget.isVisible(), f"{name} is hidden."
        assert widget.isEnabled(), f"{name} is disabled."
        return widget

    def click(self, name):
        button = self._usable(name)
        QTest.mouseClick(button, Qt.LeftButton, pos=QPoint(8, button.height() // 2))
        self.settle()

    def run(self, name):
        """Click a button, and wait for the jobs that it starts."""
        self.click(name)
        self.wait_for_job()

    def enter(self, name, value):
        """Give a text, path, number, choice (by its text) or node to an input."""
        widget = self._usable(name)
        if hasattr(widget, "setCurrentNodeID"):
            node_id = value.GetID() if value else ""
            widget.setCurrentNodeID(node_id)
            assert widget.property("currentNodeID") == node_id, f"{name} does not offer that node."
        elif isinstance(widget, QtWidgets.QComboBox):
            assert widget.findText(value) >= 0, f"{name} does not offer {value}."
            widget.setCurrentIndex(widget.findText(value))
        elif isinstance(widget, QtWidgets.QAbstractSpinBox | QtWidgets.QSlider):
            widget.setValue(value)
        else:
            edit = widget.findChild(QtWidgets.QLineEdit) or widget
            edit.setText(str(value))
            edit.editingFinished.emit()
        self.settle()

    def press(self, name, key):
        """Press a key, such as "A" or "Down", with the focus on a widget."""
        widget = self._usable(name)
        self.application.window.activateWindow()
        widget.setFocus()
        self.wait_until(widget.hasFocus, 10)
        QTest.keyClick(widget, getattr(Qt, f"Key_{key}"))
        self.settle()

    def rows(self, name):
        """A table's text: for each row, a dict by column title."""
        table = unwrap(self.widget(name))
        titles = [table.horizontalHeaderItem(c).text() for c in range(table.columnCount())]
        return [
            {title: table.item(row, column).text() for column, title in enumerate(titles)}
            for row in range(table.rowCount())
        ]

    def tints(self, name, column=0):
        """Each row's colour, as a key of `TINTS` or ""."""
        from anatomyrt.slicer_support.gui.table import TINTS

        table, names = unwrap(self.widget(name)), {rgb: key for key, rgb in TINTS.items()}
        brushes = [table.item(row, column).background() for row in range(table.rowCount())]
        return [names.get(brush.color().getRgb()[:3], "") for brush in brushes]

    def click_row(self, name, row):
        table = self._usable(name)
        table.scrollToItem(table.item(row, 0))
        centre = table.visualItemRect(table.item(row, 0)).center()
        QTest.mouseClick(table.viewport(), Qt.LeftButton, pos=centre)
        self.settle()

    def edit_cell(self, name, row, column, text):
        item = self._usable(name).item(row, column)
        assert item.flags() & Qt.ItemIsEditable, "That cell cannot be edited."
        item.setText(text)
        self.settle()

    def view(self, tag):
        """Render a shown view ("Red", "1" for 3D, "PlotView1"), as rows of RGB from the top."""
        self.settle()
        shown = self.application.viewport.shown().values()
        (view,) = [view for view in shown if view.node.GetSingletonTag() == tag]
        return view.draw()

    def set_theme(self, name):
        """Slicer's "light" or "dark" palette."""
        self.theme = name
        window.set_theme(name)
        self.settle()

    def lay_out(self):
        """Wait until the panel has folded and scrolled its steps."""
        panel = getattr(self.application.selected, "panel", None)
        self.wait_until(lambda: not (panel and panel._accordion._laid_out.active))

    def assert_fits(self):
        """Fail if the panel, an unfolded step or the layout needs a larger screen."""
        self.lay_out()
        misfits = self.application.window.misfits()
        assert not misfits, " ".join(misfits)

    @property
    def scrolls(self):
        self.lay_out()
        return self.application.scroll.verticalScrollBar().maximum() > 0

    def screenshot(self, path):
        """The temporary home folder is shown as "~". What does not fit is saved, and then fails."""
        self.lay_out()
        for view in self.application.viewport.shown().values():
            view.draw()
        self.settle()
        main, home = self.application.window, str(self.application.home)
        kinds = QtWidgets.QLabel, QtWidgets.QLineEdit
        texts = {w: w.text() for kind in kinds for w in main.findChildren(kind)}
        _set_quietly({w: text.replace(home, "~") for w, text in texts.items()})
        assert main.grab().save(str(path))
        _set_quietly(texts)
        self.assert_fits()

    def show_loaded_volume(self, node):
        """As Add Data and the DICOM module do with a volume that they have read."""
        logic = self.application.logic
        logic.GetSelectionNode().SetActiveVolumeID(node.GetID())
        logic.PropagateVolumeSelection()
        self.settle()

    def import_dicom(self, folder, copy=True):
        """Into the database, which this opens. Returns the modality of each series, by UID."""
        from Testing.host.dicom import Database

        if not getattr(getattr(slicer, "dicomDatabase", None), "isOpen", False):
            place = Path(tempfile.mkdtemp(dir=self.application.home))
            slicer.dicomDatabase = Database(place / "SlicerDICOMDatabase")
        series = slicer.dicomDatabase._import(Path(folder), copy)
        self._visit_dicom_module()
        return series

    def load_dicom(self, series_uid):
        from Testing.host.dicom import load_series

        return load_series(series_uid)

    def close_database(self):
        if database := getattr(slicer, "dicomDatabase", None):
            database.closeDatabase()
            self._visit_dicom_module()

    def _visit_dicom_module(self):
        names = [n for n, w in self.application.widgets.items() if w is self.application.selected]
        for name in names and ["DICOM", *names]:
            self.application.select_module(name)
        self.settle()

    def close_scene(self):
        self.scene.Clear()
        self.settle()

    def save_and_reopen_scene(self, path):
        """Write a scene bundle (.mrb), close the scene, and read the bundle."""
        assert self.scene.WriteToMRB(str(path))
        self.close_scene()
        assert self.scene.ReadFromMRB(str(path), True)
        self.settle()
