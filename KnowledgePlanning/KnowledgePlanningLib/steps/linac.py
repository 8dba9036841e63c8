"""The machine, beam and CT curve, which a clinic sets once."""

from typing import ClassVar

from slicer.i18n import tr as _

from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.step import Step
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.linac import LinacStage
from KnowledgePlanningLib.logic.settings import GENERIC, OWN_MACHINE
from KnowledgePlanningLib.logic.settings import PlanningSettings as S


class LinacStep(Step[KnowledgePlanningLogic, LinacStage]):
    shares_settings = True
    controls: ClassVar = {"beam": S.beam_file}

    def build(self, form: Form) -> None:
        add_machine_rows(form)
        self._saving = saving = form.group("saving")
        tip = _("Write this plan's machine as a file, so that you can correct its limits.")
        saving.path(S.machine_copy, _("Save as"), tip, [_("Machines") + " (*.toml)"])
        saving.row(saving.button("save_machine", _("Save the machine"), tip, self.stage.save))
        tip = _("A beam fitted to your commissioning tables. Without one, the generic 6 MV beam.")
        form.path(S.beam_file, _("Beam"), tip, [_("Beam models") + " (*.json)"])
        tip = _("Your scanner's table of HU and Density, the electron density relative to water.")
        form.path(S.ct_curve, _("CT curve"), tip, [_("Tables") + " (*.csv)"])

    def blocker(self, button: str) -> str:
        return "" if self.logic.settings.machine_copy else _("Name a file.")

    def refresh(self) -> None:
        self._saving.widget.visible = self.stage.is_from_plan


def add_machine_rows(form: Form) -> None:
    texts = {GENERIC: _("Generic (no real linac)"), OWN_MACHINE: _("From an RT Plan or a file")}
    texts["Millennium 120"] = _("Millennium 120")
    tip = _("Its leaves, jaws and speeds limit the plan.")
    form.choice(S.machine, _("Machine"), tip, texts=texts)
    tip = _("Any RT Plan that your system exported for the linac. Nothing of its patient is used.")
    files = [_("RT Plans and machines") + " (*.dcm *.toml)"]
    form.when(S.machine, OWN_MACHINE).path(S.machine_file, _("Machine file"), tip, files)
