"""What the user has chosen. The keys and the texts of choices are stored in saved scenes."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.io.protocol_file import BUILT_IN
from anatomyrt.planning.roles import WHOLE_PLAN
from anatomyrt.slicer_support.fingerprints import of_path
from anatomyrt.slicer_support.logic.settings import (
    Choice,
    DicomSetting,
    NodeSetting,
    PathSetting,
    Setting,
    Settings,
    required,
    typed_names,
)

FROM_FILE, OWN_GOALS = "From a file", "A spreadsheet, protocol or library"
IMRT, VMAT = "IMRT", "VMAT"
GENERIC, OWN_MACHINE = "Generic (no real linac)", "From your RT Plan or machine file"
MACHINES = {
    GENERIC: None,
    "Millennium 120": "millennium-120",
    "HD120": "hd-120",
    "Agility": "agility",
}
PLAN, CHECK, RECALCULATE, LIBRARY = "Plan", "Check", "Recalculate", "Library"
PLANES = "Axial", "Sagittal", "Coronal"
FOLDER, DATABASE, SCENE = "Folder (DICOM or masks)", "DICOM database", "Scene"
ANY, NO_SYSTEM = "Any", "None (CSV and JSON)"
BY_ORGAN, ALL_ORGANS = "By organ", "Over all organs"
RULES = {
    "The low side of the predicted dose": "default",
    "The predicted 3D dose": "mimic",
    "The best of three matches (the paper's)": "paper",
    "The protocol alone": "protocol",
}


class PlanningSettings(Settings):
    """In the panel's order. A number of 0 leaves the value to the files."""

    task = Choice(PLAN, CHECK, RECALCULATE, LIBRARY)
    left = Setting("")
    right = Setting("")
    structure = Setting("")
    plane = Choice(*PLANES)

    goals_from = Choice(OWN_GOALS, *BUILT_IN)
    library_file = PathSetting()
    """A library, a protocol file or a spreadsheet of goals."""
    table_prescription = Setting("")
    table_fractions = Setting(0)
    protocol_fractions = Setting(0)
    protocol_copy = PathSetting()
    plans_folder = PathSetting()
    protocol = Choice(*BUILT_IN, FROM_FILE)
    protocol_file = PathSetting()
    plans_prescription = Setting("")
    plans_fractions = Setting(0)
    not_targets = Setting("")
    find_case = Setting("")
    allow_removal = Setting(False)

    patient_source = Choice(FOLDER, DATABASE, SCENE)
    patient_folder = PathSetting()
    patient_dicom = DicomSetting()
    patient_segmentation = NodeSetting()
    patient_ct = NodeSetting()
    patient_dose = NodeSetting()
    plan_label = Setting("")
    fractions = Setting(0)
    not_applicable = Setting("")

    reason = Setting("")
    new_objective = Setting("")
    rule = Choice(*RULES)
    choose_matches = Choice(BY_ORGAN, ALL_ORGANS, key="choosing")
    only_gy = Setting(0.0)
    only_position = Choice(ANY, "HFS", "HFP", "FFS", "FFP")
    only_technique = Choice(ANY, "IMRT", "VMAT", "3DCRT")
    computed = Setting(False)
    exhaustive = Setting(False)

    technique = Choice(IMRT, VMAT)
    arcs = Setting("")
    machine = Choice(*MACHINES, OWN_MACHINE)
    machine_file = PathSetting()
    machine_copy = PathSetting()
    beam_file = PathSetting()
    ct_curve = PathSetting()
    densities = Setting("")
    segments = Setting(12)
    spare_organs = Setting(True, key="push")
    isodoses = Setting(False)

    system = Choice(NO_SYSTEM, "Eclipse", "RayStation", "Pinnacle", "Monaco")
    patient_id = Setting("")
    existing = Setting(0)
    export_plan = Setting(True)
    export_prediction = Setting(False)

    sum_plans = Setting(False)
    sum_gy = Setting("")
    sum_fractions = Setting(0)

    recalculation_source = Choice(FOLDER, DATABASE)
    recalculation_folder = PathSetting()
    recalculation_dicom = DicomSetting()
    recalculation_plan = Setting("")
    recalculation_body = Setting("")
    recalculation_fractions = Setting(0)
    recalculation_densities = Setting("")
    recalculation_report = Setting(True)
    output_factor = Setting(1.0)

    new_library = PathSetting()

    @property
    def chosen_machine(self) -> str | Path | None:
        """As `PlanOptions` takes it."""
        if self.machine == OWN_MACHINE:
            return required(self.machine_file, _("The machine's file"))
        return MACHINES[self.machine]

    @property
    def linac_inputs(self) -> dict[str, object]:
        """The machine and the CT curve, for a fingerprint. Empty with the defaults."""
        is_own = self.machine == OWN_MACHINE
        machine = [of_path(self.machine_file)] if is_own else MACHINES[self.machine]
        chosen = {"machine": machine, "ct_curve": of_path(self.ct_curve)}
        return {key: value for key, value in chosen.items() if value}

    def update(self, **values: object) -> None:
        """Set those that are not None. Lists and dictionaries become the text that a user types."""
        for name, value in values.items():
            if isinstance(value, Mapping):
                value = [f"{key}={number}" for key, number in value.items()]
            if value is not None:
                setattr(self, name, "; ".join(value) if isinstance(value, list | tuple) else value)


def typed_number(text: str) -> float:
    """A number with a point or a comma, and with or without its unit."""
    try:
        value = float(re.sub(r"\s*(%|Gy|cc)$", "", text.strip()).replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        message = _("“{text}” is not a number: write it like 45.5, or leave it empty.")
        raise InputError(message.format(text=text))
    return value


def typed_values(text: str) -> dict[str, float]:
    """Such as "PTV1=70; PTV2=56". A number on its own is for the whole plan."""
    parts = [part.rpartition("=") for part in typed_names(text)]
    return {name.strip() or WHOLE_PLAN: typed_number(value) for name, sign, value in parts}
