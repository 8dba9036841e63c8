"""What a user does outside the panel, and what the tests look for in pictures."""

import numpy as np
import slicer

from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.phantoms.thorax import Thorax
from anatomyrt.slicer_support.scene import volumes

YELLOW = (255, 235, 26)
PHANTOM = Thorax.cycle(1)
MANAGE = "Choose a motion strategy for planning"
BUILD, TREAT = "Build and review a tracking model", "Track on the treatment day"


class Clock:
    """Stands in for the live feeds' clock, so that no test depends on the machine's speed."""

    seconds = 0.0

    def __call__(self):
        return self.seconds


def start_live(host):
    """Press Start, and wait for the worker. Returns the session."""
    live = host.application.selected.panel.steps["live"]
    host.enter("task", TREAT)
    host.click("start")
    host.wait_until(lambda: live.session or live.error)
    assert not live.error
    return live.session


def replay(host, clock, frames, rate_hz):
    """Start the recording, and move the clock on as each frame is answered."""
    session = start_live(host)
    for frame in range(frames):
        clock.seconds = frame / rate_hz + 0.01
        host.wait_until(lambda: session.frames > frame)  # noqa: B023


def paint_ball(editing, name, centre_lps, radius_mm):
    """In Segment Editor, make a segment a ball, adding the segment if it is new."""
    node, ct = editing["segmentation"], editing["volume"]
    segment = node.GetSegmentation().GetSegmentIdBySegmentName(name)
    segment = segment or node.GetSegmentation().AddEmptySegment("", name)
    distances = np.linalg.norm(volumes.volume_of(ct).grid.centres() - centre_lps, axis=-1)
    node.GetSegmentation().SeparateSegmentLabelmap(segment)
    ball = (distances < radius_mm).astype(np.uint8)
    slicer.util.updateSegmentBinaryLabelmapFromArray(ball, node, segment, ct)


def dose_round(centre_lps, radius_mm=22):
    """A ball of 60 Gy with a soft edge, on a grid that holds the lungs."""
    grid = Grid.covering((-200, -200, -200), (200, 200, 200), 4)
    distances = np.linalg.norm(grid.centres() - centre_lps, axis=-1)
    return Volume(grid, (60 / (1 + np.exp((distances - radius_mm) / 4))).astype(np.float32))


def centre_lps(model):
    return slicer.util.arrayFromModelPoints(model).mean(axis=0) * [-1, -1, 1]


def true_centre(percent):
    return PHANTOM.tumour_centre(PHANTOM.time_of(percent))


def decisions(host):
    return {(row["Structure"], row["Phase"]): row["Decision"] for row in host.rows("scores")}


def shown_chart(host):
    return host.scene.GetSingletonNode("PlotView1", "vtkMRMLPlotViewNode").GetPlotChartNode()


def legend(chart):
    series = map(chart.GetNthPlotSeriesNode, range(chart.GetNumberOfPlotSeriesNodes()))
    return [each.GetName() for each in series if each.GetName()]
