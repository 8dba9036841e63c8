"""Slice, 3D, plot and table views: Slicer's own displayable managers, drawn on request."""

import numpy as np
import slicer
import vtk
from PySide6 import QtWidgets
from PySide6.QtCore import Qt, Signal, Slot
from PySide6.QtGui import QColor, QImage, QPixmap
from vtkmodules.util.numpy_support import vtk_to_numpy

SLICE_HEADER_WIDTH = 345
"""The least that Slicer gives a slice view: three in a row, and a panel, measured 1,532 px."""
SLICE_MANAGERS = (
    "ModelSliceDisplayableManager",
    "SegmentationsDisplayableManager2D",
    "MarkupsDisplayableManager",
    "ColorLegendDisplayableManager",
    "OrientationMarkerDisplayableManager",
)
THREE_D_MANAGERS = (
    "CameraDisplayableManager",
    "ViewDisplayableManager",
    "ModelDisplayableManager",
    "SegmentationsDisplayableManager3D",
    "MarkupsDisplayableManager",
    "ColorLegendDisplayableManager",
    "OrientationMarkerDisplayableManager",
)


class View(QtWidgets.QWidget):
    """A coloured bar over the view's contents."""

    def __init__(self, node, contents):
        super().__init__()
        self.node, self.contents, self.bar = node, contents, QtWidgets.QLabel()
        colour = QColor.fromRgbF(*node.GetLayoutColor()).name()
        self.bar.setStyleSheet(f"background: {colour}; color: black; padding: 2px 6px")
        self.setSizePolicy(QtWidgets.QSizePolicy.Ignored, QtWidgets.QSizePolicy.Ignored)
        contents.setSizePolicy(self.sizePolicy())
        layout = QtWidgets.QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addWidget(self.bar)
        layout.addWidget(contents, 1)

    def draw(self):
        self.bar.setText(self.node.GetLayoutLabel())


class RenderedView(View):
    def __init__(self, node):
        super().__init__(node, QtWidgets.QLabel())
        self.renderer, self.render_window = vtk.vtkRenderer(), vtk.vtkRenderWindow()
        self.render_window.SetOffScreenRendering(True)
        self.render_window.SetMultiSamples(0)
        self.render_window.AddRenderer(self.renderer)
        self.interactor = vtk.vtkGenericRenderWindowInteractor()
        self.interactor.SetRenderWindow(self.render_window)

    def manage(self, factory, managers, logic):
        factory.SetMRMLApplicationLogic(logic)
        for name in managers:
            if not factory.IsDisplayableManagerRegistered(f"vtkMRML{name}"):
                factory.RegisterDisplayableManager(f"vtkMRML{name}")
        self.group = slicer.vtkMRMLDisplayableManagerGroup()
        self.group.Initialize(factory, self.renderer)
        self.group.SetMRMLDisplayableNode(self.node)

    def pixels(self):
        return max(self.contents.width(), 16), max(self.contents.height(), 16)

    def draw(self):
        """Render, and return the picture as rows of RGB from the top."""
        super().draw()
        width, height = self.pixels()
        if self.render_window.GetSize() != (width, height):
            self.render_window.SetSize(width, height)
            self.node.Modified()  # So that the displayable managers lay themselves out again.
        self.render_window.Render()
        data = vtk.vtkUnsignedCharArray()
        self.render_window.GetPixelData(0, 0, width - 1, height - 1, True, data, 0)
        picture = np.ascontiguousarray(vtk_to_numpy(data).reshape(height, width, 3)[::-1])
        image = QImage(picture.data, width, height, 3 * width, QImage.Format_RGB888)
        self.contents.setPixmap(QPixmap.fromImage(image))
        return picture


class SliceView(RenderedView):
    offset_changed = Signal(float)

    def __init__(self, node, logic):
        super().__init__(node)
        self.setMinimumWidth(SLICE_HEADER_WIDTH)
        self.logic = slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(logic)
        self.logic.SetMRMLScene(node.GetScene())
        self.logic.SetSliceNode(node)
        logic.GetSliceLogics().AddItem(self.logic)
        self.mapper, self.actor = vtk.vtkImageMapper(), vtk.vtkActor2D()
        self.mapper.SetColorWindow(255)
        self.mapper.SetColorLevel(127.5)
        self.actor.SetMapper(self.mapper)
        self.actor.GetProperty().SetDisplayLocationToBackground()
        self.renderer.AddViewProp(self.actor)  # First, so that overlays blend with it.
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        self.manage(factory, SLICE_MANAGERS, logic)
        # qMRMLSliceControllerWidget connects its offset slider, which starts at 0, by a queue.
        self.offset_changed.connect(self.set_offset, Qt.QueuedConnection)
        self.offset_changed.emit(0)

    @Slot(float)
    def set_offset(self, offset):
        self.logic.SetSliceOffset(offset)

    def resizeEvent(self, event):
        self.logic.ResizeSliceNode(*self.pixels())

    def draw(self):
        self.logic.ResizeSliceNode(*self.pixels())
        image = self.logic.GetImageDataConnection()
        self.mapper.SetInputConnection(image)
        self.actor.SetVisibility(image is not None)
        picture = super().draw()
        place = f"{self.node.GetOrientation()}   {self.node.GetSliceOffset():.1f} mm"
        self.bar.setText(f"{self.node.GetLayoutLabel()}   {place}")
        return picture


class ThreeDView(RenderedView):
    def __init__(self, node, logic):
        super().__init__(node)
        factory = slicer.vtkMRMLThreeDViewDisplayableManagerFactory.GetInstance()
        self.manage(factory, THREE_D_MANAGERS, logic)
        self.lights = vtk.vtkLightKit()
        self.lights.AddLightsToRenderer(self.renderer)

    def draw(self):
        self.renderer.ResetCameraClippingRange()
        return super().draw()


class PlotView(RenderedView):
    """Like qMRMLPlotView, a vtkChartXY of the chart node."""

    def __init__(self, node, logic):
        super().__init__(node)
        self.context = vtk.vtkContextActor()
        self.context.GetScene().SetRenderer(self.renderer)
        self.renderer.AddActor(self.context)
        self.renderer.SetBackground(1, 1, 1)
        self.chart = vtk.vtkChartXY()
        self.context.GetScene().AddItem(self.chart)

    def draw(self):
        self.chart.ClearPlots()
        node = self.node.GetPlotChartNode()
        self.chart.SetVisible(node is not None)
        if node:
            _fill(self.chart, node)
        return super().draw()


def _fill(chart, node):
    chart.SetTitle(node.GetTitle() or "")
    chart.GetTitleProperties().SetFontSize(node.GetTitleFontSize())
    chart.SetShowLegend(node.GetLegendVisibility())
    chart.GetLegend().SetLabelSize(node.GetLegendFontSize())
    for side, letter in ((vtk.vtkAxis.BOTTOM, "X"), (vtk.vtkAxis.LEFT, "Y")):
        axis = chart.GetAxis(side)
        axis.SetTitle(getattr(node, f"Get{letter}AxisTitle")() or "")
        axis.GetTitleProperties().SetFontSize(node.GetAxisTitleFontSize())
        axis.GetLabelProperties().SetFontSize(node.GetAxisLabelFontSize())
        axis.GetTitleProperties().SetBold(False)
        axis.SetBehavior(vtk.vtkAxis.AUTO)
        if not getattr(node, f"Get{letter}AxisRangeAuto")():
            axis.SetBehavior(vtk.vtkAxis.FIXED)
            axis.SetRange(*getattr(node, f"Get{letter}AxisRange")())
    for series in map(node.GetNthPlotSeriesNode, range(node.GetNumberOfPlotSeriesNodes())):
        is_bar = series.GetPlotType() in (series.PlotTypeBar, series.PlotTypeScatterBar)
        plot = chart.AddPlot(chart.BAR if is_bar else chart.LINE)
        table = series.GetTableNode().GetTable()
        plot.SetInputData(table, series.GetXColumnName(), series.GetYColumnName())
        plot.SetUseIndexForXSeries(not series.IsXColumnRequired())
        plot.SetLabel(series.GetName())
        plot.SetColorF(*series.GetColor(), series.GetOpacity())
        if not is_bar:
            plot.SetWidth(series.GetLineWidth())
            plot.GetPen().SetLineType(series.GetLineStyle())
            plot.SetMarkerStyle(series.GetMarkerStyle())
            plot.SetMarkerSize(series.GetMarkerSize())
