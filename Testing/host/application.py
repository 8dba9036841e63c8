"""The desktop application's part: the scene with its module logics, and the main window."""

import importlib.util
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import slicer
import vtk
from PySide6 import QtWidgets
from PySide6.QtCore import Property, QTimer
from PySide6.QtGui import QFont

from Testing.host import i18n, sample_data, scripted, widgets
from Testing.host.layout import Viewport
from Testing.host.pythonqt import qt, unwrap, wrap, wrapper_class
from Testing.host.window import MainWindow

REPOSITORY = Path(__file__).parents[2]
SEQUENCE_TICK_MS = 20
MODULE_LOGICS = {
    "Colors": slicer.vtkSlicerColorLogic,
    "Volumes": slicer.vtkSlicerVolumesLogic,
    "Models": slicer.vtkSlicerModelsLogic,
    "Cameras": slicer.vtkSlicerCamerasModuleLogic,
    "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic,
    "Sequences": slicer.vtkSlicerSequencesLogic,
    "Markups": slicer.vtkSlicerMarkupsLogic,
    "Plots": slicer.vtkSlicerPlotsLogic,
    "SubjectHierarchy": slicer.vtkSlicerSubjectHierarchyModuleLogic,
}


def provide_imports():
    """Make `qt`, `ctk` and the desktop's parts of `slicer` importable. Opens no window."""
    ctk, slicer.packaging = ModuleType("ctk"), ModuleType("slicer.packaging")
    slicer.ScriptedLoadableModule = scripted
    for prefix, module in (("ctk", ctk), ("qMRML", slicer)):
        for name in dir(widgets):
            if name.startswith(prefix):
                setattr(module, name, wrapper_class(getattr(widgets, name)))
    sys.modules.update(qt=qt, ctk=ctk, SampleData=sample_data)
    sys.modules["slicer.i18n"] = slicer.i18n = i18n
    sys.modules["slicer.packaging"] = slicer.packaging
    sys.modules["slicer.ScriptedLoadableModule"] = scripted


def start_qt():
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
        os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")
    if not QtWidgets.QApplication.instance():
        QtWidgets.QApplication(["Slicer", "-style", "fusion"]).setFont(QFont("DejaVu Sans", 9))


@vtk.calldata_type(vtk.VTK_OBJECT)
def _remove_hierarchy_item(scene, event, node):
    """As the desktop's qSlicerSubjectHierarchyPluginLogic does."""
    if not scene.IsClosing() and not node.IsA("vtkMRMLSubjectHierarchyNode"):
        hierarchy = scene.GetSubjectHierarchyNode()
        if item := hierarchy.GetItemByDataNode(node):
            hierarchy.RemoveItem(item, False, False)


class Application:
    """One for each process, since `slicer.mrmlScene` is global."""

    def __init__(self, home):
        start_qt()
        self.scene = slicer.mrmlScene = slicer.vtkMRMLScene()
        self.home, self.logic = home, self._start_logics(home)
        self.scene.AddObserver(self.scene.NodeAboutToBeRemovedEvent, _remove_hierarchy_item)
        self.viewport = Viewport(self.scene, self.logic)
        self.window = MainWindow(self.viewport)
        self.scroll = self.window.scroll
        self.widgets, self.selected, self.startup_slots = {}, None, []
        self.playback = QTimer(interval=SEQUENCE_TICK_MS)
        self.playback.timeout.connect(self.logic.GetModuleLogic("Sequences").UpdateAllProxyNodes)
        self.playback.start()
        slicer.app = SimpleNamespace(
            cachePath=str(home / "cache"),
            defaultScenePath=str(home / "Documents"),
            layoutManager=lambda: self.viewport.manager,
            processEvents=QtWidgets.QApplication.processEvents,
            connect=lambda signal, slot: {"startupCompleted()": self.startup_slots}[signal].append(
                slot
            ),
        )
        slicer.util.mainWindow = lambda: wrap(self.window)
        slicer.util.selectModule = self.select_module
        slicer.util.getModuleWidget = self.module_widget
        slicer.util.getModuleLogic = lambda name: self.module_widget(name).logic

    def _start_logics(self, home):
        (home / "share/ColorFiles").mkdir(parents=True, exist_ok=True)
        logic = slicer.vtkSlicerApplicationLogic()
        logic.SetMRMLScene(self.scene)
        logic.SetHomeDirectory(str(home))
        logic.SetShareDirectory("share")
        logic.SetTemporaryPath(str(home))
        logic.SetSliceLogics(vtk.vtkCollection())
        logic.SetViewLogics(vtk.vtkCollection())
        remote = slicer.vtkMRMLRemoteIOLogic()  # Reading a bundle needs its cache folder.
        remote.SetMRMLScene(self.scene)
        remote.GetCacheManager().SetRemoteCacheDirectory(str(home / "remote"))
        remote.AddDataIOToScene()
        self.scene.AddNode(slicer.vtkMRMLCrosshairNode())
        slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(self.scene, True)
        self.logics = [remote]  # The application logic holds no references.
        slicer.modules = SimpleNamespace()
        for name, logic_class in MODULE_LOGICS.items():
            self.logics.append(module_logic := logic_class())
            module_logic.SetMRMLApplicationLogic(logic)
            module_logic.SetMRMLScene(self.scene)
            logic.SetModuleLogic(name, module_logic)
            setattr(slicer.modules, name.lower(), SimpleNamespace(logic=lambda m=module_logic: m))
        logic.GetModuleLogic("Colors").AddDefaultColorNodes()
        return logic

    def load_module(self, name, at_startup=True):
        """Run a module's entry file as Slicer does, and return the Python module.

        At start-up there is no window yet. Later, the start-up's signal has already been sent.
        """
        path = REPOSITORY / name / f"{name}.py"
        if str(path.parent) not in sys.path:
            sys.path.insert(0, str(path.parent))
        specification = importlib.util.spec_from_file_location(name, path)
        module = sys.modules[name] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
        module.description = SimpleNamespace(path=str(path))
        self.window.forget_layout(getattr(module, name).layout.id)
        with patch.object(slicer.util, "mainWindow", lambda: None) if at_startup else nullcontext():
            getattr(module, name)(module.description)
        while at_startup and self.startup_slots:
            self.startup_slots.pop()()
        return module

    def module_widget(self, name):
        if name not in self.widgets:
            factory = {"SegmentEditor": SegmentEditor, "DICOM": OtherModule}.get(name)
            factory = factory or getattr(self.load_module(name), f"{name}Widget")
            self.add_widget(name, factory)
        return self.widgets[name]

    def add_widget(self, name, widget_class):
        page = ModulePage(visible=False)
        QtWidgets.QVBoxLayout(page).setContentsMargins(4, 0, 4, 0)
        self.scroll.widget().layout().addWidget(page, 1)
        widget = widget_class(wrap(page))
        self.widgets[name] = widget  # The desktop keeps a widget whose setup fails.
        widget.setup()

    def reload_module(self, name):
        """As the desktop's Reload: a new widget on the same page, with no call to `enter`."""
        old = self.widgets[name]
        old.cleanup()
        unwrap(old.panel.widget).setParent(None)
        self.selected = self.widgets[name] = type(old)(old.parent)
        self.selected.setup()

    def select_module(self, name):
        widget = self.module_widget(name)
        if self.selected is widget:
            return
        self._leave_module()
        self.selected = widget
        self.window.title.setText(f"Modules:  {name}")
        widget.parent.show()
        widget.enter()

    def _leave_module(self):
        if self.selected:
            self.selected.exit()
            self.selected.parent.hide()
        self.selected = None

    def unload_modules(self):
        self._leave_module()
        while self.widgets:
            _, widget = self.widgets.popitem()
            widget.cleanup()
            widget.parent.setParent(None)


class ModulePage(QtWidgets.QWidget):
    isEntered = Property(bool, lambda self: not self.isHidden())


class OtherModule(scripted.ScriptedLoadableModuleWidget):
    def enter(self):
        """Nothing to show."""

    exit = cleanup = enter


class SegmentEditor(OtherModule):
    """Keeps what it is told to edit; tests then change the segment themselves."""

    def setup(self):
        scene = slicer.mrmlScene
        settings = scene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
        if settings is None:
            settings = slicer.vtkMRMLSegmentEditorNode()
            settings.SetSingletonTag("SegmentEditor")
            scene.AddNode(settings)
        self.editing = {"settings": settings}

        def set_segmentation(node):
            self.editing["segmentation"] = node
            settings.SetAndObserveSegmentationNode(node)

        self.editor = SimpleNamespace(
            setSegmentationNode=set_segmentation,
            setSourceVolumeNode=lambda node: self.editing.update(volume=node),
            setCurrentSegmentID=lambda segment: self.editing.update(segment=segment),
        )
