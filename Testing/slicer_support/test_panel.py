"""The panel frame, through a two-step module that runs a real workflow."""

import sys
from typing import ClassVar

import numpy as np
import pytest
import qt

from anatomyrt.errors import Hint, InputError, Problem
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.slicer_support import desktop, fingerprints
from anatomyrt.slicer_support.gui.panel import Panel
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.logic.jobs import action, scratch_folder
from anatomyrt.slicer_support.logic.module import ModuleLogic, Task
from anatomyrt.slicer_support.logic.settings import Choice, NodeSetting, Setting, Settings
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.slicer_support.logic.view import View
from anatomyrt.slicer_support.module import PanelWidget
from anatomyrt.slicer_support.scene import volumes
from anatomyrt.slicer_support.state import Decisions, State
from anatomyrt.workflows.planning.phantom import write_pelvis_cohort

AWKWARD_TEXT = "<b>é \"50%\"</b> & 'x';\\ &amp;"


class ToySettings(Settings):
    count = Setting(1)
    comment = Setting("")
    size = Choice("Small", "Large")
    volume = NodeSetting()


class Make(Stage):
    key, title = "make", "Make phantoms"

    def inputs(self):
        return [self.state["count"], fingerprints.of_node(self.state.node("volume"))]

    def show(self):
        self.results.node("Made: 100%", "vtkMRMLModelNode").CreateDefaultDisplayNodes()


class Approve(Stage):
    key, title = "approve", "Approve"


class ToyLogic(ModuleLogic):
    def __init__(self):
        super().__init__()
        self.settings, self.decisions = ToySettings(self.state), Decisions(self.state, "decisions")
        self.phantoms = Make(self.state)
        self.approval = Approve(self.state, self.phantoms)
        self.set_tasks(View(self.state), Task("all", "All", (self.phantoms, self.approval)))

    @action
    def make(self):
        stage = self.phantoms
        yield from stage.begin()
        fingerprint, folder, count = stage.digest(), stage.work_folder, self.settings.count
        yield from stage.call(write_pelvis_cohort, folder, count=count, dicom=False)
        stage.finish({}, fingerprint)
        stage.show()

    @action
    def approve(self):
        yield from self.approval.begin()
        basis = self.phantoms.fingerprint
        self.decisions.record("phantom", "accepted", self.settings.comment, basis)
        self.approval.finish({})


class MakeStep(Step):
    main_button = "make_button"
    controls: ClassVar = {"remark": ToySettings.comment, "names": "in the table"}

    def build(self, form):
        form.number(ToySettings.count, "Count", "How many", (1, 500))
        form.text(ToySettings.comment, "Comment", "Any text")
        form.node(ToySettings.volume, "Volume", "Any volume", [volumes.VOLUME])
        form.folded("Advanced").path(ToySettings.work_folder, "Folder", "Where")
        form.row(form.button("make_button", "Make", "Write phantoms", self.logic.make.job))


class ApproveStep(Step):
    main_button = "approve_button"

    def build(self, form):
        form.row(form.button("approve_button", "Approve", "Approve it", self.logic.approve.job))


class ToyWidget(PanelWidget):
    def create_panel(self):
        logic = ToyLogic()
        return Panel(logic, [(MakeStep, logic.phantoms), (ApproveStep, logic.approval)])


@pytest.fixture
def panel(host):
    host.application.add_widget("Toy", ToyWidget)
    return host.open("Toy")


def pretend_made(host, panel):
    panel.logic.phantoms.finish({})
    panel.logic.phantoms.show()
    host.settle()


def add_volume(host):
    image = Volume(
        Grid.aligned((3, 4, 5), (1, 2, 3), 2), np.arange(60, dtype="i2").reshape(3, 4, 5)
    )
    return volumes.set_ct(host.scene.AddNewNodeByClass(volumes.VOLUME, "CT"), image)


def folder_of(host, node):
    hierarchy = host.scene.GetSubjectHierarchyNode()
    return hierarchy.GetItemName(hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)))


def test_job_unlocks_the_next_step_and_a_rerun_replaces_its_nodes(host, panel):
    assert not host.widget("approve_button").enabled
    host.run("make_button")
    assert (panel.logic.phantoms.work_folder / "pelvis_000").is_dir()
    assert host.widget("approve_button").enabled
    count = host.scene.GetNumberOfNodes()
    host.run("make_button")
    assert host.scene.GetNumberOfNodes() == count
    assert folder_of(host, panel.logic.phantoms.results.find("Made: 100%")) == "Make phantoms"


def test_failed_job_says_what_to_do_and_stores_nothing(host, panel, tmp_path):
    (tmp_path / "file").write_text("")
    host.enter("work_folder", tmp_path / "file")
    host.run("make_button")
    assert "to write into" in host.widget("make_status").text
    assert not panel.logic.phantoms.done


def test_worker_that_dies_or_cannot_start_is_reported(host, panel, monkeypatch):
    host.click("make_button")
    panel.jobs._process.kill()
    host.wait_for_job()
    assert "stopped early" in host.widget("make_status").text
    monkeypatch.setattr(sys, "executable", "no-such-python")
    host.run("make_button")
    assert "did not start" in host.widget("make_status").text


@pytest.mark.parametrize("stop", ["cancel", "close"])
def test_stopping_in_mid_job_leaves_nothing(host, panel, tmp_path, stop):
    host.enter("work_folder", tmp_path)
    host.enter("count", 500)
    count = host.scene.GetNumberOfNodes()
    host.click("make_button")
    host.wait_until(lambda: any(tmp_path.iterdir()))
    host.click("make_cancel") if stop == "cancel" else host.close_scene()
    assert panel.jobs._process.state() == qt.QProcess.NotRunning
    assert host.scene.GetNumberOfNodes() == count
    assert host.widget("make_button").enabled
    assert not panel.logic.phantoms.done
    assert not list(tmp_path.rglob(".partial*"))


def test_unloading_removes_every_observer(host):
    def observers():
        watched = (host.scene, State("Toy").parameter_node)
        return [str(each).count("vtkObserver") for each in watched]

    before = observers()
    host.application.add_widget("Toy", ToyWidget)
    assert observers() != before
    host.application.unload_modules()
    assert observers() == before


def test_a_module_whose_setup_failed_can_be_entered_and_unloaded(host):
    with pytest.raises(NotImplementedError):
        host.application.add_widget("Broken", PanelWidget)
    assert host.open("Broken") is None
    host.application.unload_modules()


def test_reloaded_panel_shows_its_state_at_once(host, panel):
    host.enter("count", 3)
    host.application.reload_module("Toy")
    host.settle()
    assert host.widget("count").value == 3
    assert not host.widget("approve_button").enabled


def test_a_button_does_nothing_if_an_input_changed_since_it_was_enabled(host, panel):
    node = add_volume(host)
    host.enter("volume", node)
    pretend_made(host, panel)
    node.SetOrigin(9, 9, 9)
    assert host.widget("approve_button").enabled
    host.widget("approve_button").click()
    assert panel.logic.approval.result is None
    assert host.widget("approve_status").text == "Do step 1 first."


@pytest.mark.parametrize(("cancel", "expected"), [(False, [1, 2, "end"]), (True, [])])
def test_work_in_turns_can_be_cancelled_and_leaves_no_scratch(host, panel, cancel, expected):
    folders, done = [], []

    def job():
        with scratch_folder() as scratch:
            folders.append(scratch)
            for turn in (1, 2):
                yield from panel.logic.phantoms.pause(turn / 2, "Working")
                done.append(turn)
        done.append("end")

    panel.steps["make"].attempt(job)
    assert panel.busy and folders[0].is_dir()
    if cancel:
        panel.cancel()
    host.wait_for_job()
    assert done == expected and not folders[0].exists()


def test_an_open_panel_follows_a_logic_that_is_run_from_the_console(host, panel):
    logic = ToyLogic()
    with pytest.raises(InputError, match="Do step 1, “Make phantoms”, first"):
        logic.approve()
    logic.make()
    logic.approve()
    host.settle()
    assert host.widget("approve_section").text == "2. Approve  ✓"


def test_a_mistyped_setting_or_choice_is_refused(host):
    settings = ToyLogic().settings
    with pytest.raises(AttributeError, match="no setting named cuont"):
        settings.cuont = 2
    with pytest.raises(InputError, match="choose from 'Small', 'Large'"):
        settings.size = "large"


@pytest.mark.parametrize(
    ("setting", "step", "expected"),
    [
        ("count", "make", "Bad: fix it under “Count”."),
        ("remark", "approve", "Bad: fix it under “Comment” in step 1."),
        ("work_folder", "approve", "Bad: fix it under “Folder” in step 1, Advanced."),
        ("names", "make", "Bad: fix it in the table."),
        ("workers", "make", "Bad: fix it."),
    ],
)
def test_a_hint_is_worded_by_the_panels_own_control(panel, setting, step, expected):
    assert panel.steps[step].worded(Problem("Bad", (Hint("fix it", setting),))) == expected


def test_changed_input_makes_results_and_approvals_stale(host, panel):
    node, make, approve = add_volume(host), panel.logic.phantoms, panel.logic.approval
    host.enter("volume", node)
    pretend_made(host, panel)
    host.click("approve_button")
    host.enter("count", 2)
    assert make.stale and approve.stale
    assert "out of date" in folder_of(host, make.results.find("Made: 100%"))
    assert not host.widget("approve_button").enabled
    host.enter("count", 1)
    assert approve.done
    volumes.volume_of(node).values[0, 0, 0] = 7
    node.GetImageData().Modified()
    host.wait_until(lambda: "out of date" in host.widget("make_section").text, 30)
    pretend_made(host, panel)
    assert panel.logic.decisions.get("phantom", make.fingerprint).stale


def test_a_refresh_looks_at_inputs_once_unless_it_changes_them(host, panel, monkeypatch):
    make, looks = panel.logic.phantoms, []
    monkeypatch.setattr(make, "inputs", lambda: looks.append(1) or panel.state["count"])
    pretend_made(host, panel)
    looks.clear()
    panel.refresh()
    assert len(looks) == 1
    with panel.state.remembering():
        assert make.done
        panel.state["count"] = 2
        assert make.stale


def test_saved_scene_reopens_with_settings_results_and_decisions(host, panel, tmp_path):
    host.enter("volume", add_volume(host))
    host.enter("count", 3)
    host.enter("comment", AWKWARD_TEXT)
    pretend_made(host, panel)
    host.click("approve_button")
    host.save_and_reopen_scene(tmp_path / "scene.mrb")
    make, approve = panel.logic.phantoms, panel.logic.approval
    assert host.widget("count").value == 3
    assert host.widget("volume").currentNodeID == panel.state.node("volume").GetID()
    assert make.done and approve.done
    assert panel.logic.decisions.get("phantom", make.fingerprint).comment == AWKWARD_TEXT
    assert folder_of(host, make.results.find("Made: 100%")) == "Make phantoms"
    host.close_scene()
    assert host.widget("count").value == 1
    assert make.result is None


def test_discarding_removes_display_nodes_too(host, panel):
    count = host.scene.GetNumberOfNodes()
    pretend_made(host, panel)
    panel.logic.phantoms.discard()
    assert not host.scene.GetSubjectHierarchyNode().GetItemByName("Make phantoms")
    assert host.scene.GetNumberOfNodes() == count


def test_declined_report_libraries_explain_the_offline_way(host, panel):
    host.can_install = False
    panel.steps["make"].attempt(desktop.ensure_report_libraries)
    assert "--no-index --find-links" in host.widget("make_status").text
