"""Labelled inputs, each bound to one of the module's settings and each with a tooltip."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import qt
from slicer.i18n import tr as _

from anatomyrt.results import to_json
from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.gui import widgets
from anatomyrt.slicer_support.gui.choice_box import ChoiceBox
from anatomyrt.slicer_support.gui.dicom_picker import DicomPicker
from anatomyrt.slicer_support.gui.table import TINT_OPACITY, TINTS, TableWidget
from anatomyrt.slicer_support.gui.widgets import Widget
from anatomyrt.slicer_support.logic.settings import (
    Choice,
    DicomSetting,
    Field,
    NodeSetting,
    PathSetting,
    Setting,
)
from anatomyrt.slicer_support.state import State

LABEL_WIDTH = 90
"""In pixels: lines up the inputs of separate groups."""


class Note:
    """A wrapped line of plain text, hidden while it is empty."""

    def __init__(self) -> None:
        self.widget = qt.QLabel()
        self.widget.setTextFormat(qt.Qt.PlainText)
        self.widget.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
        self.widget.wordWrap = True
        self.widget.setMinimumWidth(1)  # Or a long path would widen the whole panel.
        self.show("")

    def show(self, text: str, tint: str = "") -> None:
        colour = ", ".join(map(str, (*TINTS[tint], TINT_OPACITY))) if tint else ""
        style = tint and f"QLabel {{background: rgba({colour}); padding: 5px; border-radius: 3px}}"
        if self.widget.styleSheet != style:
            self.widget.styleSheet = style
        self.widget.text = text
        self.widget.visible = bool(text)


@dataclass(frozen=True)
class Place:
    """Where a user finds a control."""

    label: str
    step: str
    """The step's key."""
    section: str


@dataclass
class Controls:
    """All the widgets of one panel, and what keeps them equal to the state."""

    state: State
    widgets: dict[str, Widget] = field(default_factory=dict)
    places: dict[str, list[Place]] = field(default_factory=dict)
    bindings: list[Callable[[], None]] = field(default_factory=list)
    cleanups: list[Callable[[], None]] = field(default_factory=list)
    folds: dict[str, list[Widget]] = field(default_factory=dict)
    """By each step's key, the folded sections inside it."""
    refreshing: bool = True

    @property
    def takes_input(self) -> bool:
        """False while widgets change for another reason than the user."""
        return not self.refreshing and not desktop.scene().IsBatchProcessing()


class Owner(Protocol):
    """The step that a form is part of."""

    key: str
    prefix: str
    buttons: dict[str, Widget]

    def press(self, button: str, action: Callable[[], Any]) -> None: ...
    def attempt(self, action: Callable[[], Any]) -> None: ...


class Form:
    """A widget's key is also its object name, and its key in `panel.widgets`, after any prefix."""

    def __init__(self, controls: Controls, step: Owner, parent: Widget, section: str = "") -> None:
        self._controls, self._state = controls, controls.state
        self._step, self._section = step, section
        self.widget = parent
        self._layout = qt.QVBoxLayout(parent)
        self._layout.setContentsMargins(8, 5, 4, 5)
        self._layout.setSpacing(4)
        self._rows: Any = None

    def add(self, key: str, widget: Widget, tip: str = "", label: str = "") -> Widget:
        """Add any widget: beside a label, or with none across the whole width."""
        self._name(key, widget, tip)
        if not label:
            self._rows = None
            self._layout.addWidget(widget)
            return widget
        if self._rows is None:
            self._rows = qt.QFormLayout()
            self._rows.setFieldGrowthPolicy(qt.QFormLayout.AllNonFixedFieldsGrow)
            self._layout.addLayout(self._rows)
        self._rows.addRow(_caption(label), widget)
        return widget

    def row(self, *widgets: Widget, label: str = "") -> None:
        line = qt.QHBoxLayout()
        if label:
            line.addWidget(_caption(label))
        for widget in widgets:
            line.addWidget(widget)
        self._rows = None
        self._layout.addLayout(line)

    def folded(self, title: str, key: str = "") -> "Form":
        """A section that starts collapsed, for expert settings."""
        section = widgets.section(title, flat=True)
        self.add(f"{self._step.key}: {key or title}", section)
        self._controls.folds.setdefault(self._step.key, []).append(section)
        return Form(self._controls, self._step, section, title).group(
            f"{section.objectName} contents"
        )

    def group(self, key: str) -> "Form":
        """Rows to show and hide together, through the new form's `widget.visible`."""
        form = Form(self._controls, self._step, self.add(key, qt.QWidget()), self._section)
        form._layout.setContentsMargins(0, 0, 0, 0)
        return form

    def when(self, choice: Choice, option: str) -> "Form":
        """Rows that show only while `option` is chosen."""
        form = self.group(f"{choice.key}: {option}")

        def update() -> None:
            form.widget.visible = self._state[choice.key] == option

        self._controls.bindings.append(update)
        return form

    def button(self, key: str, text: str, tip: str, action: Callable[[], Any]) -> Widget:
        """Make a button, to place with `row`. An action that returns a job has it run."""
        button = qt.QPushButton(text)
        self._name(key, button, tip)
        button.connect("clicked()", lambda: self._step.press(key, action))
        self._step.buttons[key] = button
        return button

    def note(self, key: str, text: str = "") -> Note:
        note = Note()
        self.add(key, note.widget)
        note.show(text)
        return note

    def table(self, key: str, columns: Sequence[str], tip: str, max_rows: int = 8) -> TableWidget:
        table = TableWidget(columns, max_rows)
        self.add(key, table.widget, tip)
        return table

    def number(
        self,
        setting: Setting[Any],
        label: str,
        tip: str,
        limits: tuple[float, float],
        unit: str = "",
        decimals: int = 0,
        unset: str = "",
    ) -> Widget:
        """`unset` is shown in place of the lowest value, where that stands for none."""
        box = qt.QDoubleSpinBox()
        box.specialValueText = unset
        box.decimals = decimals
        box.setRange(*limits)
        box.singleStep = 10.0**-decimals
        box.suffix = f" {unit}" if unit else ""
        box.keyboardTracking = False
        self._bind(setting, box, "value", "valueChanged(double)", float if decimals else int)
        return self._add_input(setting, box, tip, label)

    def check(self, setting: Setting[bool], text: str, tip: str) -> Widget:
        box = qt.QCheckBox(text)
        self._bind(setting, box, "checked", "toggled(bool)", bool)
        self._place(setting, text)
        return self.add(setting.key, box, tip)

    def text(self, setting: Setting[str], label: str, tip: str, placeholder: str = "") -> Widget:
        edit = qt.QLineEdit()
        edit.placeholderText = placeholder
        self._bind(setting, edit, "text", "textChanged(QString)", str)
        return self._add_input(setting, edit, tip, label)

    def path(
        self, setting: PathSetting, label: str, tip: str, files: Sequence[str] | None = None
    ) -> Widget:
        """A folder; or a file, given filters such as `["Tables (*.csv)"]`."""
        edit, line = widgets.path_edit(files)
        self._bind(setting, line, "text", "textChanged(QString)", str)
        return self._add_input(setting, edit, tip, label)

    def choice(
        self,
        setting: Setting[str],
        label: str,
        tip: str,
        options: Callable[[], Sequence[str]] | None = None,
        then: Callable[[], Any] | None = None,
        texts: Mapping[str, str] | None = None,
    ) -> Widget:
        """A `Choice`, or one of the values that `options` gives at each refresh.

        `texts` has what to show for a value, as those that scenes store are never translated.
        """
        box, key = ChoiceBox(), setting.key
        fixed = setting.options if isinstance(setting, Choice) else ()

        def update() -> None:
            values = list(options() if options else fixed)
            if values and self._state[key] not in values:
                del self._state[key]
            box.show({value: (texts or {}).get(value, value) for value in values}, self._state[key])

        def chosen(value: str) -> None:
            self._store(key, value)
            if then and self._controls.takes_input:
                self._step.attempt(then)

        self._controls.bindings.append(update)
        box.on_choice(chosen)
        return self._add_input(setting, box.widget, tip, label)

    def node(self, setting: NodeSetting, label: str, tip: str, classes: Sequence[str]) -> Widget:
        selector, key = widgets.node_selector(classes), setting.key

        def update() -> None:
            node = self._state.node(key)
            if selector.currentNodeID != (node_id := node.GetID() if node else ""):
                selector.setCurrentNodeID(node_id)

        def chosen(node_id: str) -> None:
            if self._controls.takes_input:
                self._state.set_node(key, desktop.scene().GetNodeByID(node_id) if node_id else None)

        self._controls.bindings.append(update)
        self._controls.cleanups.append(lambda: selector.setMRMLScene(None))
        selector.connect("currentNodeIDChanged(QString)", chosen)
        return self._add_input(setting, selector, tip, label)

    def dicom(
        self, setting: DicomSetting, tip: str, modalities: Sequence[str], series: bool = False
    ) -> None:
        """A patient and study of the DICOM database with one of the modalities, and any series."""
        key = setting.key
        picker = DicomPicker(modalities, lambda choice: self._store(key, to_json(choice)))
        line = qt.QWidget()
        layout = qt.QHBoxLayout(line)
        layout.setContentsMargins(0, 0, 0, 0)
        browse = qt.QPushButton(_("Import…"))
        browse.connect("clicked()", lambda: desktop.select_module("DICOM"))
        layout.addWidget(picker.patient.widget, 1)
        layout.addWidget(browse)
        self._name(f"{key}_patient", picker.patient.widget, tip)
        self._name(f"{key}_import", browse, _("Go to Slicer's DICOM module."))
        self._add_input(setting, line, "", _("Patient"))
        self.add(f"{key}_study", picker.study.widget, tip, _("Study"))
        if series:
            self.add(f"{key}_series", picker.series.widget, tip, _("Series"))

        def update() -> None:
            if not self.widget.isHidden():  # Listing a large database takes a while.
                picker.show(setting.read(self._state))

        self._controls.bindings.append(update)

    def _add_input(self, setting: Field[Any], widget: Widget, tip: str, label: str) -> Widget:
        self._place(setting, label)
        return self.add(setting.key, widget, tip, label)

    def _place(self, setting: Field[Any], label: str) -> None:
        place = Place(label, self._step.key, self._section)
        self._controls.places.setdefault(setting.key, []).append(place)

    def _name(self, key: str, widget: Widget, tip: str) -> None:
        widget.objectName = key = self._step.prefix + key.removeprefix(self._step.prefix)
        widget.toolTip = f"<qt>{tip}</qt>" if tip else ""
        self._controls.widgets[key] = widget

    def _bind(
        self, setting: Field[Any], widget: Widget, attribute: str, signal: str, kind: type
    ) -> None:
        def update() -> None:
            if getattr(widget, attribute) != self._state[setting.key]:
                setattr(widget, attribute, self._state[setting.key])

        self._controls.bindings.append(update)
        widget.connect(signal, lambda value: self._store(setting.key, kind(value)))

    def _store(self, key: str, value: Any) -> None:
        if self._controls.takes_input:
            self._state[key] = value


def _caption(label: str) -> Widget:
    caption = qt.QLabel(f"{label}:")
    caption.setMinimumWidth(LABEL_WIDTH)
    return caption
