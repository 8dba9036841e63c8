"""Both modules and the user share one layout and one set of views."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import slicer

from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.images import write_volume
from anatomyrt.phantoms.pelvis import pelvis_case
from anatomyrt.phantoms.thorax import Thorax
from anatomyrt.slicer_support.scene import volumes
from anatomyrt.workflows.planning.library import store_cases
from Testing.host.checks import errors

MOTION, PLANNING = 7610, 7620
USERS = slicer.vtkMRMLLayoutNode.SlicerLayoutOneUpRedSliceView


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    store_cases(folder / "one.library", [pelvis_case(0, with_ct=False)], "cervix")
    write_case_folder(folder / "patient", pelvis_case(1, with_ct=False))
    for phase in Thorax.cycle(1).fourdct(10).phases:
        write_volume(folder / f"4dct/ct_{phase.percent:02g}.nrrd", phase.ct)
    return folder


@pytest.fixture
def layout(host):
    node = host.application.viewport.node
    node.SetViewArrangement(USERS)
    yield node
    node.SetViewArrangement(node.SlicerLayoutFourUpView)


def image_in(host, tag):
    layers = host.scene.GetSingletonNode(tag, "vtkMRMLSliceCompositeNode")
    return host.scene.GetNodeByID(layers.GetBackgroundVolumeID()).GetName()


def slice_node(host, tag):
    return host.scene.GetSingletonNode(tag, "vtkMRMLSliceNode")


def load_other_volume(host):
    image = Volume(Grid.aligned((9, 9, 9), (0, 0, 900), 5), np.zeros((9, 9, 9), "i2"))
    node = volumes.set_ct(host.scene.AddNewNodeByClass(volumes.VOLUME, "Other"), image)
    host.show_loaded_volume(node)
    return node


def test_layouts_follow_the_module_and_no_job_takes_over_the_views(host, layout, data):
    planning = host.open("KnowledgePlanning")
    assert layout.GetViewArrangement() == USERS  # There is nothing to show yet.
    host.enter("library_file", data / "one.library")
    host.run("open_library")
    host.enter("patient_folder", data / "patient")
    host.click("load_patient")
    motion = host.open("MotionTracking")
    host.enter("fourdct_folder", data / "4dct")
    host.click("load_fourdct")
    host.application.select_module("SegmentEditor")
    other = load_other_volume(host)
    offset = slice_node(host, "Red").GetSliceOffset()
    host.wait_for_job()
    assert not errors(planning) + errors(motion)
    assert (layout.GetViewArrangement(), image_in(host, "Red")) == (USERS, "Other")
    assert slice_node(host, "Red").GetSliceOffset() == offset
    contours = planning.logic.patient.results.find("Patient contours").GetDisplayNode()
    assert not contours.IsDisplayableInView("vtkMRMLSliceNodeRed")

    host.open("MotionTracking")
    assert (layout.GetViewArrangement(), image_in(host, "Red")) == (MOTION, "CT")
    middle = np.mean(motion.logic.scan.result.bounds_mm, axis=0)
    assert slice_node(host, "Red").GetSliceOffset() == pytest.approx(middle[2], abs=0.01)
    host.open("KnowledgePlanning")
    load_other_volume(host)
    assert (layout.GetViewArrangement(), image_in(host, "PatientAxial")) == (PLANNING, "Patient CT")
    assert contours.IsDisplayableInView("vtkMRMLSliceNodePatientAxial")
    layers = host.scene.GetSingletonNode("PatientAxial", "vtkMRMLSliceCompositeNode")
    layers.SetBackgroundVolumeID(other.GetID())
    assert not contours.IsDisplayableInView("vtkMRMLSliceNodePatientAxial")
    host.application.select_module("SegmentEditor")
    assert layout.GetViewArrangement() == USERS

    host.open("KnowledgePlanning")
    assert contours.IsDisplayableInView("vtkMRMLSliceNodePatientAxial")
    assert slice_node(host, "PatientAxial").GetLayoutLabel() == "Clinical plan"
    host.close_scene()
    assert layout.GetViewArrangement() == USERS
    assert slice_node(host, "PatientAxial").GetLayoutLabel() == "P"


def test_the_first_patient_of_a_session_is_centred(data, tmp_path):
    """In a process of its own, as only new views lose their place."""
    script = """
import sys
from pathlib import Path
from Testing.host.application import Application, provide_imports
from Testing.host.driver import Host
provide_imports()
data, home = map(Path, sys.argv[1:])
host = Host(Application(home))
panel = host.open("KnowledgePlanning")
host.enter("library_file", data / "one.library")
host.run("open_library")
host.enter("patient_folder", data / "patient")
host.run("load_patient")
low, high = panel.logic.patient.result.box
view = host.scene.GetSingletonNode("PatientAxial", "vtkMRMLSliceNode")
print(view.GetSliceOffset(), (low[2] + high[2]) / 2)
host.finish()
"""
    command = [sys.executable, "-c", script, data, tmp_path]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, check=True)
    offset, middle = map(float, run.stdout.split()[-2:])
    assert abs(middle) > 1 and offset == pytest.approx(middle, abs=0.01)
