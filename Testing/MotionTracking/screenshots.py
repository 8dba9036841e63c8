"""The pictures of docs/guide/ and the README: the sample, through each task."""

from unittest.mock import patch

from anatomyrt.io.images import write_volume
from Testing.host.checks import errors
from Testing.MotionTracking.actions import MANAGE, TREAT, Clock, dose_round, replay, true_centre


def take(host, folder):
    panel = host.open("MotionTracking")
    exports = panel.logic.scan.work_folder.parent / "Exports"

    def save(name):
        assert not errors(panel), errors(panel)
        host.screenshot(folder / f"MotionTracking{name}.png")

    host.run("load_sample")
    host.click_row("scores", 0)
    for _ in range(2):
        host.press("scores", "A")
    panel.logic.view.centre()
    save("")
    host.reveal("phases")
    panel.logic.view.centre_slices(*panel.logic.view.default_field())
    host.enter("mode", "CT only")
    save("-load")
    host.reveal("motion")
    panel.logic.view.centre("Contours and motion")
    save("-contours")
    host.click("accept_passing")
    host.enter("export_folder", exports)
    host.run("export")
    save("-export")

    host.enter("task", MANAGE)
    host.enter("check_trace", panel.logic.settings.frames.parent / "truth/trajectory.csv")
    host.enter("check_inhale", "Down")
    host.widget("check_check: advanced").collapsed = True
    host.run("check_run")
    save("-check")
    host.run("strategies_run")
    host.click_row("strategies_table", 2)
    save("-strategies")
    write_volume(exports / "dose.nrrd", dose_round(true_centre(25)))
    host.enter("dose_file", exports / "dose.nrrd")
    host.run("dose_export")
    save("-dose")

    host.enter("task", TREAT)
    save("-day")
    with patch("MotionTrackingLib.gui.feeds.clock", clock := Clock()):
        replay(host, clock, 400, 20)
        save("-live")
