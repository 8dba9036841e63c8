"""What a module's entry file builds on. Light enough to import as Slicer starts."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

import anatomyrt
from anatomyrt.slicer_support import desktop, view_guard
from anatomyrt.slicer_support.layouts import ViewLayout

if TYPE_CHECKING:  # For its weight; it does not import this file.
    from anatomyrt.slicer_support.gui.panel import Panel

SELF_TEST_TIMEOUT_S = 900
GUIDES = Path(anatomyrt.__file__).parents[1] / "docs/guide"
"""A built extension has them too, as hospital workstations are often offline."""


class PanelModule(ScriptedLoadableModule):
    """Name `ScriptedLoadableModule` as a second base, or the Extension Wizard finds no module."""

    title: str
    help_text: str
    layout: ViewLayout
    guide = ""
    """The name of its page among the `GUIDES`."""
    sample = ""
    """What Sample Data calls the result of the panel's `load_sample` button."""

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = self.title
        parent.categories = [translate("qSlicerAbstractCoreModule", "Radiotherapy")]
        parent.dependencies = ["Sequences", "Segmentations", "Plots", "SampleData"]
        parent.contributors = ["AnatomyRT contributors"]
        page, text = GUIDES / f"{self.guide}.md", _("Read the guide")
        link = f'<a href="{page.as_uri()}">{text}</a>'
        warning = _("Research software: not for clinical use.")
        parent.helpText = f"{self.help_text} {warning}<p>{link}</p>"
        parent.acknowledgementText = _("Part of the AnatomyRT extension (BSD-3-Clause).")
        desktop.after_startup(self.register)

    def register(self) -> None:
        """The layout and the sample, once Slicer has its window and other modules."""
        from anatomyrt.slicer_support.gui import widgets  # A Logic needs no Qt.

        self.layout.register()
        widgets.add_to_layout_menu(self.layout.id, self.title, self.parent.icon)
        picture = self.resourcePath(f"Icons/{self.moduleName}.svg")
        desktop.add_sample("AnatomyRT", self.sample or self.title, picture, self._load_sample)
        view_guard.install(self.moduleName, self.layout)

    def _load_sample(self) -> None:
        desktop.open_module(self.moduleName).panel.widgets["load_sample"].click()


class PanelWidget(ScriptedLoadableModuleWidget):
    """Hands Slicer's life cycle to a `Panel`."""

    panel: "Panel[Any] | None" = None
    """Stays None if `setup` fails, after which Slicer still calls the rest."""

    def create_panel(self) -> "Panel[Any]":
        """Import the panel here, so that numpy and the rest load only when it is opened."""
        raise NotImplementedError

    def setup(self) -> None:
        super().setup()
        self.panel = self.create_panel()
        self.logic = self.panel.logic  # Where `slicer.util.getModuleLogic` looks.
        self.layout.addWidget(self.panel.widget)
        if self.parent.isEntered:  # Reload sets the module up again, but does not enter it.
            self.enter()

    def enter(self) -> None:
        if self.panel:
            self.panel.enter()

    def exit(self) -> None:
        if self.panel:
            self.panel.exit()

    def cleanup(self) -> None:
        if self.panel:
            self.panel.cleanup()


class PanelTest(ScriptedLoadableModuleTest):
    """For "Reload and Test": presses the panel's own buttons in an empty scene."""

    def open_panel(self, module_name: str) -> "Panel[Any]":
        desktop.scene().Clear()
        self.panel = desktop.open_module(module_name).panel
        self.panel.refresh()
        return self.panel

    def press(self, key: str) -> None:
        """Click a button, wait for its jobs, and fail on an error."""
        button = self.panel.widgets[key]
        self.delayDisplay(button.text)
        self.assertTrue(button.enabled, f"{button.text} is disabled.")
        button.click()
        deadline = time.monotonic() + SELF_TEST_TIMEOUT_S
        while self.panel.busy:
            self.assertLess(time.monotonic(), deadline, f"{button.text} did not finish.")
            time.sleep(0.02)
            desktop.process_events()
        self.panel.refresh()
        self.assertEqual([step.error for step in self.panel.steps.values() if step.error], [])
