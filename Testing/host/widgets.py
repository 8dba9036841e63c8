"""Working stand-ins for the CTK and Slicer widgets that anatomyrt.slicer_support.desktop makes.

Each offers only members that the real widget has; what starts with an underscore is out of product
code's reach.
"""

from PySide6 import QtWidgets
from PySide6.QtCore import Property, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QPainter

HEADER_HEIGHT = 24
PLAY_WIDTH, SEEK_WIDTH = 264, 170
"""Side by side, the real ones measured 434 px."""


def _stored(kind, name):
    return Property(kind, lambda self: getattr(self, name), lambda self, v: setattr(self, name, v))


def _row(owner, *widgets):
    layout = QtWidgets.QHBoxLayout(owner)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(3)
    for widget in widgets:
        layout.addWidget(widget)


class ctkCollapsibleButton(QtWidgets.QAbstractButton):
    contentsCollapsed = Signal(bool)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._collapsed, self._flat, self._folded = False, False, []
        self.setContentsMargins(0, HEADER_HEIGHT, 0, 0)
        self.setSizePolicy(QtWidgets.QSizePolicy.Preferred, QtWidgets.QSizePolicy.Preferred)
        self.clicked.connect(lambda: self._collapse(not self._collapsed))

    def _collapse(self, collapsed):
        if collapsed == self._collapsed:
            return
        self._collapsed = collapsed
        if collapsed:
            self._folded = [c for c in self.children() if c.isWidgetType()]
        for child in self._folded:
            child.setVisible(not collapsed)
        self.setMaximumHeight(HEADER_HEIGHT if collapsed else 2**24 - 1)
        self.contentsCollapsed.emit(collapsed)

    collapsed = Property(bool, lambda self: self._collapsed, _collapse)
    flat = _stored(bool, "_flat")

    def hitButton(self, position):
        return position.y() < HEADER_HEIGHT

    def sizeHint(self):
        return QSize(100, HEADER_HEIGHT)

    def paintEvent(self, event):
        option = QtWidgets.QStyleOptionButton()
        option.initFrom(self)
        option.rect.setHeight(HEADER_HEIGHT)
        with QPainter(self) as painter:
            if not self._flat:
                self.style().drawControl(QtWidgets.QStyle.CE_PushButtonBevel, option, painter, self)
            title = f"  {'▸' if self._collapsed else '▾'}  {self.text()}"
            painter.setPen(self.palette().buttonText().color())
            painter.drawText(option.rect, Qt.AlignVCenter, title)


class ctkPathLineEdit(QtWidgets.QWidget):
    Dirs, Files = 0x001, 0x002

    def __init__(self, parent=None):
        super().__init__(parent)
        self._filters, self._name_filters, self._history, self._length = 0, [], True, 0
        self._edit, browse = QtWidgets.QLineEdit(), QtWidgets.QToolButton(text="…")
        _row(self, self._edit, browse)

    currentPath = Property(str, lambda s: s._edit.text(), lambda s, path: s._edit.setText(path))
    filters = _stored(int, "_filters")
    nameFilters = _stored("QStringList", "_name_filters")
    showHistoryButton = _stored(bool, "_history")
    minimumContentsLength = _stored(int, "_length")


class qMRMLNodeComboBox(QtWidgets.QWidget):
    currentNodeIDChanged = Signal(str)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._types, self._none_text, self._scene, self._observers = [], "None", None, []
        self._none, self._add, self._remove, self._children = False, True, True, True
        self._box = QtWidgets.QComboBox()
        self._box.setSizeAdjustPolicy(QtWidgets.QComboBox.AdjustToMinimumContentsLengthWithIcon)
        self._box.currentIndexChanged.connect(self._announce)
        _row(self, self._box)

    nodeTypes = _stored("QStringList", "_types")
    noneEnabled = _stored(bool, "_none")
    noneDisplay = _stored(str, "_none_text")
    addEnabled = _stored(bool, "_add")
    removeEnabled = _stored(bool, "_remove")
    showChildNodeTypes = _stored(bool, "_children")
    currentNodeID = Property(str, lambda self: self._box.currentData() or "")

    def setMRMLScene(self, scene):
        for observer in self._observers:
            self._scene.RemoveObserver(observer)
        events = (scene.NodeAddedEvent, scene.NodeRemovedEvent) if scene else ()
        self._scene = scene
        self._observers = [scene.AddObserver(event, self._list_nodes) for event in events]
        if scene:
            self._list_nodes()

    def setCurrentNodeID(self, node_id):
        self._list_nodes()
        self._box.setCurrentIndex(max(self._box.findData(node_id), 0))

    def _offers(self, node):
        is_kind = node.IsA if self._children else node.GetClassName().__eq__
        return any(map(is_kind, self._types)) and not node.GetHideFromEditors()

    def _list_nodes(self, *event):
        before = self._box.currentData()
        with QSignalBlocker(self._box):
            self._box.clear()
            if self._none:
                self._box.addItem(self._none_text, "")
            for node in filter(self._offers, self._scene.GetNodes()):
                self._box.addItem(node.GetName(), node.GetID())
            self._box.setCurrentIndex(max(self._box.findData(before), 0))
        if before and self._box.currentData() != before:
            self._announce()

    def _announce(self):
        self.currentNodeIDChanged.emit(self._box.currentData() or "")


class _BrowserWidget(QtWidgets.QWidget):
    def __init__(self, parent=None):
        super().__init__(parent)
        self._browser, self._observer = None, None

    def setMRMLSequenceBrowserNode(self, browser):
        if self._browser:
            self._browser.RemoveObserver(self._observer)
        self._browser = browser
        self.setEnabled(browser is not None)
        if browser:
            self._observer = browser.AddObserver("ModifiedEvent", lambda *event: self._show())
            self._show()


class qMRMLSequenceBrowserPlayWidget(_BrowserWidget):
    def __init__(self, parent=None):
        super().__init__(parent)
        self._recording = True
        self.setMinimumWidth(PLAY_WIDTH)
        actions = {
            "VcrPrevious": ("◂▮", lambda: self._browser.SelectNextItem(-1)),
            "VcrPlayPause": ("▶", self._toggle),
            "VcrNext": ("▮▸", lambda: self._browser.SelectNextItem(1)),
        }
        self._buttons = {}
        for name, (text, action) in actions.items():
            self._buttons[name] = QtWidgets.QToolButton(text=text, objectName=f"pushButton_{name}")
            self._buttons[name].clicked.connect(action)
        self._rate = QtWidgets.QLabel()
        _row(self, *self._buttons.values(), self._rate)

    RecordingControlsVisible = _stored(bool, "_recording")

    def _toggle(self):
        self._browser.SetPlaybackActive(not self._browser.GetPlaybackActive())

    def _show(self):
        self._buttons["VcrPlayPause"].setText("▮▮" if self._browser.GetPlaybackActive() else "▶")
        self._rate.setText(f"{self._browser.GetPlaybackRateFps():g} fps")


class qMRMLSequenceBrowserSeekWidget(_BrowserWidget):
    def __init__(self, parent=None):
        super().__init__(parent)
        self._slider = QtWidgets.QSlider(Qt.Horizontal, objectName="slider_IndexValue")
        self._slider.valueChanged.connect(lambda item: self._browser.SetSelectedItemNumber(item))
        self._value = QtWidgets.QLabel()
        self.setMinimumWidth(SEEK_WIDTH)
        _row(self, self._slider, self._value)

    def _show(self):
        sequence, item = (
            self._browser.GetMasterSequenceNode(),
            self._browser.GetSelectedItemNumber(),
        )
        if sequence and 0 <= item < sequence.GetNumberOfDataNodes():
            with QSignalBlocker(self._slider):
                self._slider.setRange(0, sequence.GetNumberOfDataNodes() - 1)
                self._slider.setValue(item)
            value, unit = sequence.GetNthIndexValue(item), sequence.GetIndexUnit()
            self._value.setText(f"{sequence.GetIndexName()} {value} {unit}")
