"""Arranges views as the scene's layout node describes them."""

from types import SimpleNamespace
from xml.etree import ElementTree

import slicer
from PySide6 import QtWidgets

from Testing.host import views

VIEW_CLASSES = {
    "vtkMRMLSliceNode": views.SliceView,
    "vtkMRMLViewNode": views.ThreeDView,
    "vtkMRMLPlotViewNode": views.PlotView,
}


class Viewport(QtWidgets.QWidget):
    def __init__(self, scene, application_logic):
        super().__init__()
        self.scene, self.application_logic = scene, application_logic
        self.views, self.description, self.arranged = {}, None, QtWidgets.QWidget()
        QtWidgets.QVBoxLayout(self).setContentsMargins(0, 0, 0, 0)
        self.logic = slicer.vtkMRMLLayoutLogic()
        self.logic.SetMRMLScene(scene)
        self.node = self.logic.GetLayoutNode()
        self.node.SetViewArrangement(self.node.SlicerLayoutFourUpView)
        self.node.AddObserver("ModifiedEvent", self.arrange, -1.0)
        scene.AddObserver(scene.EndBatchProcessEvent, self.arrange, -1.0)
        self.arrange()

    @property
    def manager(self):
        """As `slicer.app.layoutManager()`."""
        plots = [view for view in self.views.values() if isinstance(view, views.PlotView)]

        def plot_widget(index):
            view = SimpleNamespace(chart=lambda: plots[index].chart)
            return SimpleNamespace(plotView=lambda: view)

        return SimpleNamespace(plotViewCount=len(plots), plotWidget=plot_widget)

    def shown(self):
        return {name: view for name, view in self.views.items() if view.isVisibleTo(self)}

    def arrange(self, *event):
        description = self.node.GetCurrentLayoutDescription()
        if not description or description == self.description or self.scene.IsBatchProcessing():
            return
        self.description = description
        for view in self.views.values():
            view.setParent(None)
        self.arranged.setParent(None)
        self.arranged = self._build(ElementTree.fromstring(description))
        self.layout().addWidget(self.arranged)
        self.arranged.show()
        self.layout().activate()

    def _build(self, element):
        if element.tag == "view":
            return self._view(element.get("class"), element.get("singletontag"))
        box = QtWidgets.QWidget()
        is_row = element.get("type") == "horizontal"
        layout = (QtWidgets.QHBoxLayout if is_row else QtWidgets.QVBoxLayout)(box)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(1)
        for item in element:  # Slicer shares the room equally, unless it is split by a handle.
            stretch = int(item.get("splitSize", 500)) if element.get("split") == "true" else 1
            layout.addWidget(self._build(item[0]), stretch)
        return box

    def _view(self, class_name, tag):
        node = self.scene.GetSingletonNode(tag, class_name)
        if node.GetID() not in self.views:
            self.views[node.GetID()] = VIEW_CLASSES[class_name](node, self.application_logic)
        return self.views[node.GetID()]
