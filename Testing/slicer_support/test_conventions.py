"""What Slicer's users expect of any module: samples, layouts, help and translation."""

import ast
import re
import subprocess
from pathlib import Path
from string import Formatter
from xml.etree import ElementTree

import PySide6
import pytest
from PySide6 import QtWidgets
from PySide6.QtCore import QUrl

from Testing.host import i18n, sample_data
from Testing.host.pythonqt import unwrap
from Testing.slicer_support.test_desktop_rules import MODULES, ROOT, SOURCES, nodes

SENTENCE = re.compile(r"(^\{\} [a-z]+|(^|\s)[A-Z][a-z]+,?) .*[a-z”)}][.:]\s*$", re.DOTALL)
SAME_IN_ANY_LANGUAGE = re.compile(r"</?qt>|\b(\d?[A-Z][A-Z\d]+|mm|ms|s|Gy|cc|Hz|fps)\b")


@pytest.mark.parametrize(
    ("name", "at_startup"), [*zip(sorted(MODULES), (True, False), strict=True)]
)
def test_sample_data_and_the_layout_menu_and_the_help_lead_to_the_module(host, name, at_startup):
    entry = host.application.load_module(name, at_startup)
    module, menu = getattr(entry, name), host.application.window.layout_menu
    (action,) = [action for action in menu.actions() if action.text() == module.title]
    layout = host.application.viewport.node
    before = layout.GetViewArrangement()
    action.trigger()
    assert layout.GetCurrentLayoutDescription() == module.layout.description
    host.assert_fits()
    layout.SetViewArrangement(before)

    (link,) = re.findall(r'href="(.+?)"', entry.description.helpText)
    assert Path(QUrl(link).toLocalFile()).is_file()

    source = sample_data.sources[module.sample]
    assert Path(source.thumbnail).is_file()
    source.customDownloader(source)
    assert host.application.selected is host.application.widgets[name]
    assert host.application.selected.panel.busy


def marked(path):
    return [call for call in nodes(path, ast.Call) if getattr(call.func, "id", "") == "_"]


def test_slicers_tools_extract_every_marked_text(tmp_path):
    """Its update_translations.py rewrites `_("…")` by a pattern like this, and runs lupdate."""
    expected = set()
    for number, path in enumerate(SOURCES):
        for call in marked(path):
            assert isinstance(call.args[0], ast.Constant), f"{path}:{call.lineno} is no literal."
            expected.add(call.args[0].value)
        rebound = [n for n in nodes(path, ast.Name) if n.id == "_" and isinstance(n.ctx, ast.Store)]
        assert not (marked(path) and rebound), f"{path} assigns to _."
        source = path.read_text(encoding="utf-8")
        for quote in "\"'":
            call = rf"(?<!_)_\((?=\s*{quote})(.+?{quote}\s*)\)"
            source = re.sub(call, r'translate("AnatomyRT", \1)', source, flags=re.DOTALL)
        (tmp_path / f"{number}.py").write_text(source, encoding="utf-8")
    lupdate, catalogue = Path(PySide6.__file__).parent / "lupdate", tmp_path / "texts.ts"
    command = [lupdate, *tmp_path.glob("*.py"), "-ts", catalogue]
    subprocess.run(command, check=True, capture_output=True)
    assert not expected - {each.text for each in ElementTree.parse(catalogue).iter("source")}


def test_no_sentence_bypasses_translation():
    """Those that only a later step or a fault shows, too."""
    found = []
    for path in SOURCES:
        texts = nodes(path, ast.JoinedStr | ast.Constant)
        parts = [part for text in texts for part in getattr(text, "values", ())]
        exempt = [*(each.value for each in nodes(path, ast.Expr)), *parts]
        for call in marked(path):
            exempt += call.args
        for error in nodes(path, ast.Raise):  # Others are for programmers.
            exempt += [] if "InputError" in ast.unparse(error) else ast.walk(error)
        places = {(e.lineno, e.col_offset) for e in exempt if isinstance(e, ast.expr)}
        for text in texts:
            words = [getattr(part, "value", "") for part in getattr(text, "values", [text])]
            words = "".join(word if isinstance(word, str) else "{}" for word in words)
            if (text.lineno, text.col_offset) not in places and SENTENCE.search(words):
                found.append(f"{path.relative_to(ROOT)}:{text.lineno}: {words}")
    if found:
        pytest.fail("\n".join(found))


def texts_of(widget):
    yield widget.toolTip()
    if isinstance(widget, QtWidgets.QLabel | QtWidgets.QAbstractButton):
        yield widget.text()
    elif isinstance(widget, QtWidgets.QLineEdit):
        yield widget.placeholderText()
    elif isinstance(widget, QtWidgets.QAbstractSpinBox):
        yield widget.specialValueText()
    elif isinstance(widget, QtWidgets.QTableWidget):
        headers = map(widget.horizontalHeaderItem, range(widget.columnCount()))
        yield from (header.text() for header in headers if header)
    elif isinstance(widget, QtWidgets.QComboBox):  # Single words are names, such as a protocol's.
        yield from (text for n in range(widget.count()) if " " in (text := widget.itemText(n)))


def untranslated(texts):
    """Those with words left, once all that went through translation is taken out."""
    rests = {text: text for text in texts}
    for template in sorted(i18n.translated, key=len, reverse=True):
        fields = [(words, field is not None) for words, field, *_ in Formatter().parse(template)]
        longest = max((words for words, _ in fields), key=len)
        if re.search("[a-z]", longest):
            pattern = "".join(re.escape(words) + ".*" * has_field for words, has_field in fields)
            for text in [text for text, rest in rests.items() if longest in rest]:
                rests[text] = re.sub(rf"(?<![A-Za-z]){pattern}(?![a-z])", "", rests[text])
    return [t for t in texts if re.search("[A-Za-z]{2}", SAME_IN_ANY_LANGUAGE.sub("", rests[t]))]


@pytest.mark.parametrize("name", MODULES)
def test_no_widget_text_bypasses_translation(host, name):
    panel, texts = host.open(name), set()
    for task in panel.logic.tasks:
        host.enter("task", task.title)
        host.assert_fits()
        for widget in unwrap(panel.widget).findChildren(QtWidgets.QWidget):
            texts.update(texts_of(widget))
    assert len(texts) > 100
    assert untranslated({"Some plain words", *texts}) == ["Some plain words"]
