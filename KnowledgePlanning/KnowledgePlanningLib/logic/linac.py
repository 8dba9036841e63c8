"""The machine, beam and CT curve that plans are made and recalculated with."""

from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import required
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.workflows.machine import MachineResult, make_machine
from KnowledgePlanningLib.logic.settings import MACHINES, OWN_MACHINE, PlanningSettings


class LinacStage(Stage[None]):
    key, title = "linac", _("Machine, beam and CT curve")

    def __init__(self, settings: PlanningSettings) -> None:
        super().__init__(settings.state)
        self.settings = settings

    @property
    def is_from_plan(self) -> bool:
        file = self.settings.machine_file if self.settings.machine == OWN_MACHINE else None
        return file is not None and file.suffix.lower() != ".toml"

    def choose(self, machine: str | Path | None, ct_curve: str | Path | None) -> None:
        """A built-in machine's name, or a file. None keeps the present choice."""
        self.settings.update(ct_curve=ct_curve)
        if machine:
            labels = {name: label for label, name in MACHINES.items()}
            label = labels.get(str(machine).lower(), OWN_MACHINE)
            file = machine if label == OWN_MACHINE else None
            self.settings.update(machine=label, machine_file=file)

    def save(self) -> Job[MachineResult]:
        """Write the chosen RT Plan's machine as a file, which then takes the plan's place."""
        yield from self.begin()
        if not self.is_from_plan:
            raise InputError(_("Choose an RT Plan as the machine's file first."))
        plan = required(self.settings.machine_file, _("The RT Plan"))
        file = required(self.settings.machine_copy, _("The file to save as")).with_suffix(".toml")
        made = yield from self.call(make_machine, plan, file)
        self.settings.machine_file = file
        saved = _("{name} is saved as {file}, which you can edit.").format(
            name=made.name, file=file
        )
        self.message = "\n".join([saved, *made.notes])
        return made
