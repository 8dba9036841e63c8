"""A table of text in a panel."""

import html
from collections.abc import Callable, Sequence
from typing import Any

import qt

from anatomyrt.formatting import readable

TINTS = {"good": (46, 160, 67), "bad": (229, 57, 53), "warn": (240, 170, 0), "muted": (128,) * 3}
VERDICT_TINTS = {"failed": "bad", "not judged": "warn", "passed": "good"}
"""Worst first."""
TINT_OPACITY = 56
"""Of 255: readable over Slicer's light and dark themes alike."""
ROW_HEIGHT = 21


class TableWidget:
    """Row numbers are always those given to `show`: the view never sorts."""

    def __init__(self, columns: Sequence[str], max_rows: int) -> None:
        self.widget = qt.QTableWidget(0, len(columns))
        self.widget.setSelectionBehavior(qt.QAbstractItemView.SelectRows)
        self.widget.setSelectionMode(qt.QAbstractItemView.SingleSelection)
        self.widget.wordWrap = False
        self.widget.verticalHeader().hide()
        self.widget.verticalHeader().minimumSectionSize = ROW_HEIGHT
        self.widget.verticalHeader().defaultSectionSize = ROW_HEIGHT
        self.widget.horizontalHeader().stretchLastSection = True
        self.widget.horizontalHeader().highlightSections = False
        self.widget.horizontalHeader().minimumSectionSize = 24
        self._max_rows, self._filling = max_rows, False
        self._editable: Sequence[int] = ()
        self._shown: Any = None
        self._shortcuts: list[Any] = []
        self.set_columns(columns)
        self.show([])

    @property
    def selected(self) -> int | None:
        return self.widget.currentRow() if self.widget.selectedItems() else None

    def highlight(self, row: int | None) -> None:
        """Select a row, or none, without calling the `on_select` action."""
        if row != self.selected:
            self._filling = True
            self.widget.clearSelection()
            self.widget.setCurrentCell(-1 if row is None else row, 0)
            self._filling = False

    def set_columns(self, columns: Sequence[str]) -> None:
        self.widget.setColumnCount(len(columns))
        self.widget.setHorizontalHeaderLabels(list(columns))

    def on_select(self, action: Callable[[int], None]) -> None:
        def selected() -> None:
            if not self._filling and self.selected is not None:
                action(self.selected)

        self.widget.connect("itemSelectionChanged()", selected)

    def on_visit(self, action: Callable[[int], None]) -> None:
        """For rows that are places in the views: a click on the selected one goes back there."""
        self.on_select(action)
        self.widget.connect("cellClicked(int,int)", lambda row, column: action(row))

    def on_edit(self, columns: Sequence[int], action: Callable[[int, int, str], None]) -> None:
        """`action` gets the row, column and new text. The next `show` overwrites the cell."""

        def edited(row: int, column: int) -> None:
            if not self._filling:
                self._shown = None
                action(row, column, self.widget.item(row, column).text())

        self._editable = columns
        self.widget.connect("cellChanged(int,int)", edited)

    def on_key(self, key: str, action: Callable[[], None]) -> None:
        shortcut = qt.QShortcut(qt.QKeySequence(key), self.widget)
        shortcut.setContext(qt.Qt.WidgetShortcut)
        shortcut.connect("activated()", lambda: action())
        self._shortcuts.append(shortcut)

    def show(self, rows: Sequence[Sequence[Any]], tints: Sequence[str] = ()) -> None:
        """`tints` gives each row a key of `TINTS`, or "". Cheap when nothing has changed."""
        cells = [[v if isinstance(v, str) else readable(v) for v in row] for row in rows]
        if self._shown == (cells, list(tints)):
            return
        self._shown, self._filling = (cells, list(tints)), True
        self.widget.setRowCount(len(cells))
        for row, texts in enumerate(cells):
            for column, text in enumerate(texts):
                self._fill(row, column, text, tints[row] if tints else "")
        self._filling = False
        header = self.widget.horizontalHeader()
        header.stretchLastSection = False  # Or the last column keeps its former width.
        self.widget.resizeColumnsToContents()
        header.stretchLastSection = True
        lines = min(len(cells), self._max_rows)
        scroll_bar = self.widget.horizontalScrollBar().sizeHint.height()
        self.widget.setFixedHeight(header.sizeHint.height() + lines * ROW_HEIGHT + scroll_bar + 2)
        self.widget.visible = bool(cells)

    def _fill(self, row: int, column: int, text: str, tint: str) -> None:
        item = qt.QTableWidgetItem(text)
        item.setToolTip(f"<qt>{html.escape(text)}</qt>" if text else "")
        flags = qt.Qt.ItemIsSelectable | qt.Qt.ItemIsEnabled
        item.setFlags(flags | qt.Qt.ItemIsEditable if column in self._editable else flags)
        if tint:
            item.setBackground(qt.QBrush(qt.QColor(*TINTS[tint], TINT_OPACITY)))
        self.widget.setItem(row, column, item)
