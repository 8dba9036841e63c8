"""The sample is built once, as the module's self-test. Each test reopens its saved scene."""

import fcntl
import os
import sys

import pytest

from Testing.host.driver import Host
from Testing.host.fixtures import application, host  # noqa: F401

SMALLER = {"voxel_mm": [5, 5, 4], "seconds": 12, "rate_hz": 10, "frame_points": 2000}


def _save_sample(application, path):  # noqa: F811
    builder = Host(application)
    try:
        builder.open("MotionTracking").state.defaults.update(vertices=600, interior=False)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("MotionTrackingLib.logic.SAMPLE", SMALLER)
            self_test = sys.modules["MotionTracking"].MotionTrackingTest()
            self_test.test_sample_is_tracked_within_tolerance()
        self_test.panel.state["vertices"], self_test.panel.state["interior"] = 600, False
        assert builder.scene.WriteToMRB(str(path))
    finally:
        builder.finish()


@pytest.fixture(scope="session")
def sample_scene(application, tmp_path_factory):  # noqa: F811
    """Parallel workers share it, with its working folder: no test may change a file there."""
    own = tmp_path_factory.getbasetemp()
    path = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "thorax.mrb"
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            _save_sample(application, path)
    return path


@pytest.fixture
def sample(sample_scene, host):  # noqa: F811
    """The panel, with the sample loaded, built and validated."""
    panel = host.open("MotionTracking")
    assert host.scene.ReadFromMRB(str(sample_scene), True)
    host.settle()
    return panel
