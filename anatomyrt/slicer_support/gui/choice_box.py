"""A combo box of values, each shown by a text."""

from collections.abc import Callable, Mapping

import qt


class ChoiceBox:
    def __init__(self) -> None:
        self.widget = qt.QComboBox()
        self.widget.setSizeAdjustPolicy(qt.QComboBox.AdjustToMinimumContentsLengthWithIcon)
        self._shown: list[tuple[str, str]] = []

    def show(self, texts: Mapping[str, str], value: str | None) -> None:
        """The first stands in for a value that is not among them."""
        if self._shown != list(texts.items()):
            self._shown = list(texts.items())
            self.widget.clear()
            self.widget.addItems(list(texts.values()))
        index = list(texts).index(value) if value is not None and value in texts else 0
        self.widget.setCurrentIndex(index if texts else -1)

    def on_choice(self, action: Callable[[str], None]) -> None:
        def changed(index: int) -> None:
            if index >= 0:
                action(self._shown[index][0])

        self.widget.connect("currentIndexChanged(int)", changed)
