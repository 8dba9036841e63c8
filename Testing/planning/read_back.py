"""An export read as a planning system would read it, and optimised with nothing else.

The optimiser gets no goals: weights stay fixed, no organ is spared further and the plan is not
rescaled. Only the priorities' scale is taken from the exporter.
"""

import csv
import json
import math
import re
import sys
from dataclasses import dataclass, replace
from types import SimpleNamespace
from unittest.mock import patch
from xml.etree import ElementTree

import numpy as np

from anatomyrt.dose.dvh.goals import Objective
from anatomyrt.io.objectives import scripts
from anatomyrt.planning.autoplan.beams import choose_beams
from anatomyrt.planning.autoplan.delivery import deliver
from anatomyrt.planning.autoplan.patient import model_patient
from anatomyrt.planning.autoplan.problem import PlanningProblem
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.autoplan.shaping import FallOff, Helper, Shaping
from anatomyrt.planning.roles import Roles
from anatomyrt.progress import silent


@dataclass(frozen=True)
class NormalTissue(FallOff):
    """Eclipse's. `distance_mm` is that over which it falls by a factor of e."""

    def share_at(self, distance_mm):
        fall = np.exp(-np.maximum(distance_mm, 0) / self.distance_mm)
        return self.low_share + (self.high_share - self.low_share) * fall


class FixedProblem(PlanningProblem):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        if self._fall_off:  # It holds from the start, as it was exported.
            self._fall_off.term.weight = self._fall_off.term.objective.weight

    def adapt(self, patience, spare_organs=False):
        """A planning system leaves the weights as they are."""


def objective(roi, kind, dose_gy, percent, weight, a):
    """`kind` starts with min, max or uniform."""
    sense = {"min": ">=", "max": "<=", "uni": "="}[kind[:3].lower()]
    metric = {">=": "Dmin", "<=": "Dmax", "=": "Duniform"}[sense]
    if a or "mean" in kind:
        metric = "gEUD" if a and float(a) != 1 else "Dmean"
    elif percent not in (None, "") and (sense, float(percent)) not in (("<=", 0), (">=", 100)):
        metric = f"D{float(percent):g}%"
    power = float(a) if metric == "gEUD" else None
    return Objective(roi, metric, sense, float(dose_gy), float(weight), power)


def eclipse(text, top_gy):
    def weight(element):
        rise = float(element.findtext("Priority")) - scripts.ECLIPSE_PRIORITY_AT_1
        return math.pow(10, rise / scripts.ECLIPSE_PRIORITY_PER_DECADE)

    root, objectives = ElementTree.fromstring(text.encode()), []
    for structure in root.iter("ObjectivesOneStructure"):
        for each in structure.iter("Objective"):
            form, operator, dose, volume, a = map(
                each.findtext, ("Type", "Operator", "Dose", "Volume", "ParameterA")
            )
            kind, a = "min" if operator == "1" else "max", 1 if form == "2" else a
            objectives.append(objective(structure.get("ID"), kind, dose, volume, weight(each), a))
    tissue = root.find("Helios/NormalTissueObjective")
    start, end, rate = (float(tissue.findtext(tag)) for tag in ("StartDose", "EndDose", "FallOff"))
    return objectives, NormalTissue(start / 100, end / 100, 1 / rate, weight(tissue))


def raystation_functions(script, patient_id=""):
    added = []

    def add(**given):
        added.append(SimpleNamespace(**given))
        return SimpleNamespace(DoseFunctionParameters=added[-1])

    plan = SimpleNamespace(PlanOptimizations=[SimpleNamespace(AddOptimizationFunction=add)])
    current = {"Plan": plan, "Patient": SimpleNamespace(PatientID=patient_id)}
    with patch.dict(sys.modules, connect=SimpleNamespace(get_current=current.get)):
        exec(script, {})
    return [vars(function) for function in added]


def raystation(text, top_gy, patient_id=""):
    objectives, fall_off = [], None
    for each in raystation_functions(text, patient_id):
        kind, weight = each["FunctionType"], each["Weight"] / scripts.RAYSTATION_SCALE
        if kind == "DoseFallOff":
            high, low = (each[f"{end}DoseLevel"] / 100 / top_gy for end in ("High", "Low"))
            fall_off = FallOff(high, low, 10 * each["LowDoseDistance"], weight)
        else:
            dose_gy, percent = each["DoseLevel"] / 100, each.get("PercentVolume")
            a = each.get("EudParameterA")
            objectives.append(objective(each["RoiName"], kind, dose_gy, percent, weight, a))
    return objectives, fall_off


def pinnacle(text, top_gy):
    scale, objectives = float(re.search(r"times ([\d.]+)\.", text)[1]), []
    for block in text.split("AddObjective")[1:]:
        each = dict(re.findall(r'\.(\w+) = "?([^";]+)', block))
        kind = re.search(r'SetObjectiveType.* = "(.*)"', block)[1]
        dose_gy, weight = float(each["Dose"]) / 100, float(each["Weight"]) / scale
        percent, a = each.get("UserPercent"), each.get("a")
        objectives.append(objective(each["ROIName"], kind, dose_gy, percent, weight, a))
    return objectives, None


def monaco(text, top_gy):
    keys = "Structure", "Aim", "Dose (Gy)", "Volume (%)", "Weight", "gEUD a"
    return [objective(*map(row.get, keys)) for row in csv.DictReader(text.splitlines())], None


def _records(rows, fall_off, top_gy):
    keys = "structure", "type", "dose_gy", "volume_percent", "weight", "geud_a"
    high, low, distance, weight = (
        float(fall_off[key]) for key in ("dose_gy", "low_dose_gy", "distance_mm", "weight")
    )
    objectives = [objective(*map(row.get, keys)) for row in rows]
    return objectives, FallOff(high / top_gy, low / top_gy, distance, weight)


def from_csv(text, top_gy):
    *rows, fall_off = csv.DictReader(text.splitlines())
    return _records(rows, fall_off, top_gy)


def from_json(text, top_gy):
    return _records(json.loads(text)["objectives"], json.loads(text)["fall_off"], top_gy)


READERS = {each.__name__: each for each in (eclipse, raystation, pinnacle, monaco)}
READERS |= {"csv": from_csv, "json": from_json}


def read(file, format, names, **options):
    """The prescription, fractions, objectives and fall-off. `names` are the structure set's."""
    text = file.read_text(encoding="utf-8-sig")
    if format == "json":
        levels, fractions = map(json.loads(text).get, ("prescription_gy", "fractions"))
    else:
        if format in ("csv", "monaco"):
            stated = {k.lower(): v for k, v in next(csv.DictReader(text.splitlines())).items()}
            stated = stated["prescription"]
        else:
            stated = text.partition(" only: ")[2]
        doses, fractions = re.match(r"(.*?) in (\d+) fractions", stated).groups()
        pairs = (re.fullmatch(r"(.*) ([\d.]+) Gy", each.strip()) for each in doses.split(", "))
        levels = {pair[1]: float(pair[2]) for pair in pairs}
    objectives, fall_off = READERS[format](text, max(levels.values()), **options)
    assert {*levels, *(each.structure for each in objectives)} <= set(names)
    return levels, int(fractions), objectives, fall_off


def optimised(file, format, case, beams=(), **options):
    """The dose from the objectives in `file`, on the `case` read from their structure set."""
    levels, fractions, objectives, fall_off = read(file, format, case.structures, **options)
    body = next((name for name, each in case.structures.items() if each.kind == "EXTERNAL"), None)
    roles = Roles({name: name for name in levels}, {}, levels, fractions, body)
    named = dict.fromkeys([*levels, *(each.structure for each in objectives)])
    aids = [name for name in named if name.startswith("z")]
    patient = model_patient(case, roles, [name for name in named if name not in aids])
    helpers = {name: Helper(case.structures[name].mask(patient.density.grid), "") for name in aids}
    shaping = Shaping(tuple(objectives), helpers, fall_off)
    problem = FixedProblem(patient, roles, shaping, False, lambda dvhs: None)
    plan = deliver(problem, choose_beams(patient, beams, "")[0], PlannerSettings(), silent)
    return replace(case, dose=plan.dose, prescription_gy=levels, fractions=fractions)
