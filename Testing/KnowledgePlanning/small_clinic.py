"""A clinic small enough to match and plan in a few seconds, and what its views show."""

from dataclasses import replace

import numpy as np

from anatomyrt.geometry.grid import Volume
from anatomyrt.io.cases import read_case
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.tables import read_table
from Testing.planning.small_pelvis import patient

PROTOCOL = """
name = "small"
fractions = 25
beams.gantry_deg = [0, 120, 240]
[targets.PTV]
dose_gy = 50
objectives = [{ aim = "Duniform = 50", weight = 20 }]
hard_limits = ["D99% >= 47.5"]
[organs.Rectum]
personalised = true
objectives = [{ aim = "Dmean <= 50", weight = 5 }]
[organs.SpinalCord]
objectives = [{ aim = "Dmax <= 44", weight = 5 }]
hard_limits = ["Dmax <= 45"]
"""
PLANNING, CHECKING = "Plan a new patient", "Check a finished plan"
RECALCULATING, KEEPING = "Recalculate a finished plan", "Keep the library and protocol"


def write_too_hot(source, folder):
    """The sample's patient, with 35 Gy more in a ball round her left femoral head's centre."""
    case = read_case(source)
    middle = np.mean(case.structures["Femur_Head_L"].bounds, axis=0)
    near = np.linalg.norm(case.dose.grid.centres() - middle, axis=-1) < 20
    hot = Volume(case.dose.grid, case.dose.values + np.float32(35) * near)
    write_case_folder(folder, replace(case, dose=hot))
    return middle


def wash(host, tag):
    """The volume node that a slice view shows in colour."""
    layers = host.scene.GetSingletonNode(tag, "vtkMRMLSliceCompositeNode")
    return host.scene.GetNodeByID(layers.GetForegroundVolumeID() or "")


def centre(host, tag):
    """Of a slice view, in LPS."""
    view = host.scene.GetSingletonNode(tag, "vtkMRMLSliceNode").GetSliceToRAS()
    return np.multiply([view.GetElement(row, 3) for row in range(3)], (-1, -1, 1))


def chart(host):
    return host.scene.GetSingletonNode("PlotView1", "vtkMRMLPlotViewNode").GetPlotChartNode()


def series(host):
    shown = chart(host)
    return [shown.GetNthPlotSeriesNode(i) for i in range(shown.GetNumberOfPlotSeriesNodes())]


def exported_values(folder, structure):
    """Of one structure's rows in an export's table of objectives."""
    table = read_table(folder / "objectives.csv")
    rows = zip(table.text("structure"), table.text("value"), strict=True)
    return [float(value) for name, value in rows if name == structure]


def write_clinic(folder):
    """Writes small.toml, three past plans under "plans", and the patient "new"."""
    (folder / "small.toml").write_text(PROTOCOL, encoding="utf-8")
    for seed in (1, 2, 3):
        write_case_folder(folder / "plans" / f"p{seed}", patient(seed))
    write_case_folder(folder / "new", patient())
