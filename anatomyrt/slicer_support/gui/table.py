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
        self.widget.horizontalHeader().defaultAlignment = qt.Qt.AlignLeft | qt.Qt.AlignVCenter
        self.widget.horizontalScrollBar().connect(
            "rangeChanged(int,int)", lambda low, high: self._set_height()
        )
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

    def show(
        self, rows: Sequence[Sequence[Any]], tints: Sequence[str | Sequence[str]] = ()
    ) -> None:
        """`tints` gives each row, or each of its cells, a key of `TINTS` or "".

        Cheap when nothing has changed.
        """
        cells = [[v if isinstance(v, str) else readable(v) for v in row] for row in rows]
        if self._shown == (cells, list(tints)):
            return
        self._shown, self._filling = (cells, list(tints)), True
        self.widget.setRowCount(len(cells))
        for row, texts in enumerate(cells):
            tint = tints[row] if tints else ""
            for column, text in enumerate(texts):
                self._fill(row, column, text, tint if isinstance(tint, str) else tint[column])
        self._filling = False
        header = self.widget.horizontalHeader()
        header.stretchLastSection = False  # Or the last column keeps its former width.
        self.widget.resizeColumnsToContents()
        header.stretchLastSection = True
        self._set_height()
        self.widget.visible = bool(cells)

    def _set_height(self) -> None:
        """Whole rows, and a scroll bar where the columns need one."""
        table, bar = self.widget, self.widget.horizontalScrollBar()
        rows = min(table.rowCount, self._max_rows) * ROW_HEIGHT
        edges = table.horizontalHeader().sizeHint.height() + 2 * table.frameWidth
        table.setFixedHeight(rows + edges + (bar.sizeHint.height() if bar.maximum else 0))

    def _fill(self, row: int, column: int, text: str, tint: str) -> None:
        item = qt.QTableWidgetItem(text)
        item.setToolTip(f"<qt>{html.escape(text)}</qt>" if text else "")
        flags = qt.Qt.ItemIsSelectable | qt.Qt.ItemIsEnabled
        item.setFlags(flags | qt.Qt.ItemIsEditable if column in self._editable else flags)
        if tint:
            item.setBackground(qt.QBrush(qt.QColor(*TINTS[tint], TINT_OPACITY)))
        self.widget.setItem(row, column, item)
