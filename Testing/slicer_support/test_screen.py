"""Tasks, plots and sizes on a laptop's screen, through a module made for the purpose."""

from pathlib import Path

import numpy as np
import pytest
import qt
import slicer

from anatomyrt.errors import Hint, InputError, Problem
from anatomyrt.slicer_support.gui import widgets
from anatomyrt.slicer_support.gui.header import ViewStep
from anatomyrt.slicer_support.gui.panel import Panel
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.layouts import ViewLayout, column, plot_view, row, slice_view
from anatomyrt.slicer_support.logic.module import ModuleLogic, Task
from anatomyrt.slicer_support.logic.settings import Choice, Settings
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.slicer_support.logic.view import View
from anatomyrt.slicer_support.module import PanelWidget
from anatomyrt.slicer_support.scene import plots, views
from anatomyrt.slicer_support.scene.plots import PlotSeries
from Testing.host.checks import pixels_of
from Testing.host.pythonqt import unwrap

SLICES = [slice_view(tag, "Axial") for tag in ("Red", "Green", "Yellow")]
RED, BLUE = (1, 0, 0), (0, 0, 1)


class DeskSettings(Settings):
    size = Choice("small", "large")


class DeskView(View):
    layout = ViewLayout(7690, column(row(*SLICES[:2]), row(plot_view(1), plot_view(2))))

    def has_content(self):
        return self.results.find("Chart") is not None

    def draw(self):
        views.show_chart(self.results.find("Chart"))

    def default_field(self):
        return None


class DeskLogic(ModuleLogic):
    def __init__(self):
        super().__init__()
        self.settings, self.view = DeskSettings(self.state), DeskView(self.state)
        load, plan, check, extra = self.stages = [
            type(key, (Stage,), {"key": key, "title": key.title()})(self.state)
            for key in ("load", "plan", "check", "extra")
        ]
        plan.needs = check.needs = (load,)
        first = Task("first", "Make a plan", [load, plan, check], extras=[extra])
        self.set_tasks(self.view, first, Task("second", "Check a plan", [check, load]))


class DeskStep(Step):
    shares_settings = True

    def build(self, form):
        form.path(Settings.export_folder, "Into", "Where")
        form.choice(DeskSettings.size, "Size", "Which", texts={"large": "Groß"})
        form.add("filler", qt.QWidget())
        if self.key == "extra":
            for name in ("One", "Two"):
                form.folded(name).add(name, qt.QWidget()).setFixedHeight(300)


class DeskWidget(PanelWidget):
    def create_panel(self):
        logic = DeskLogic()
        return Panel(logic, [(ViewStep, logic.view), *((DeskStep, s) for s in logic.stages)])


@pytest.fixture
def panel(host):
    host.application.add_widget("Desk", DeskWidget)
    return host.open("Desk")


def shown(host, panel):
    """Each step's title from the top, after + if it is unfolded."""
    host.lay_out()
    sections = [step.section for step in panel.steps.values() if step.key != "view"]
    sections = sorted((each for each in sections if each.visible), key=lambda each: each.y)
    return [("" if each.collapsed else "+") + each.text for each in sections]


def draw(host, panel, series, **ranges):
    view = panel.logic.view
    chart = plots.chart(view.results, "Chart", "Dose (Gy)", "Volume (%)", series, **ranges)
    view.redraw()
    return chart, host.view("PlotView1")


def test_each_task_orders_and_numbers_its_own_steps(host, panel):
    assert shown(host, panel) == ["+1. Load", "2. Plan", "3. Check", "Extra"]
    host.enter("task", "Check a plan")
    assert shown(host, panel) == ["+1. Check", "2. Load"]
    assert host.widget("check_status").text == "Do step 2 first."
    with pytest.raises(InputError, match="choose from first, second"):
        panel.logic.switch_task("third")
    host.close_scene()
    assert shown(host, panel) == ["+1. Load", "2. Plan", "3. Check", "Extra"]


def test_the_next_step_unfolds_only_if_it_fits_beside_the_last(host, panel):
    load, plan, *_ = panel.logic.stages
    load.finish({})
    assert shown(host, panel) == ["+1. Load  ✓", "+2. Plan", "3. Check", "Extra"]
    host.widget("plan_filler").setFixedHeight(380)
    plan.finish({})
    assert shown(host, panel) == ["1. Load  ✓", "+2. Plan  ✓", "3. Check  ← next", "Extra"]
    host.reveal("extra_size")
    assert shown(host, panel) == ["1. Load  ✓", "2. Plan  ✓", "3. Check  ← next", "+Extra"]


def test_a_section_inside_a_step_opens_alone_and_in_view(host, panel):
    one, two = (unwrap(host.widget(f"extra_extra: {name}")) for name in ("One", "Two"))
    host.reveal("extra_One")
    two.setProperty("collapsed", False)
    host.lay_out()
    assert one.property("collapsed") and host.scrolls
    assert two.visibleRegion().boundingRect().height() == two.height() > 300
    host.reveal("load_size")
    assert two.property("collapsed")


def test_a_hint_names_the_control_of_the_step_that_asks(panel):
    problem = Problem("Bad", (Hint("fix it", "size"),))
    assert panel.steps["check"].worded(problem) == "Bad: fix it under “Size”."


def test_a_choice_shows_its_translation_and_stores_its_value(host, panel):
    host.enter("load_size", "Groß")
    assert panel.logic.settings.size == "large"


@pytest.mark.parametrize(
    ("typed", "base"), [("a b", None), ('"{home}/a b"', Path.home()), ("~/a b", Path.home())]
)
def test_a_typed_path_never_starts_from_slicers_own_folder(host, panel, typed, base):
    host.enter("load_export_folder", typed.format(home=Path.home()))
    assert panel.logic.settings.export_folder == Path(base or slicer.app.defaultScenePath) / "a b"
    host.enter("load_export_folder", "~nobody-yet")
    assert panel.logic.settings.export_folder.name == "~nobody-yet"


def test_what_needs_a_larger_screen_is_found(host, panel):
    draw(host, panel, [])
    host.assert_fits()
    filler = host.widget("load_filler")
    filler.setFixedHeight(600)
    with pytest.raises(AssertionError, match=r"height of “1\. Load”"):
        host.assert_fits()
    filler.setFixedHeight(30)
    bar = qt.QHBoxLayout(filler)
    for widget in widgets.play_bar():
        bar.addWidget(widget)
    with pytest.raises(AssertionError, match="panel's width"):
        host.assert_fits()
    for number, parts, misfit in (
        (7691, SLICES, "The layout needs"),
        (7692, [*SLICES[:2], plot_view(1)], "plot's width"),
    ):
        (layout := ViewLayout(number, row(*parts))).show()
        with pytest.raises(AssertionError, match=misfit):
            host.assert_fits()
        layout.leave()


@pytest.mark.parametrize(("theme", "is_dark"), [("dark", True), ("light", False)])
def test_a_tinted_note_stays_legible_in_either_theme(host, panel, theme, is_dark):
    host.reveal("plan_status")
    host.set_theme(theme)
    note = unwrap(host.widget("plan_status"))
    window = host.application.window
    area = note.rect().translated(note.mapTo(window, note.rect().topLeft())).adjusted(3, 3, -3, -3)
    picture = window.grab(area).toImage()
    greys = [picture.pixelColor(x, y).lightness() for x in range(90) for y in range(area.height())]
    assert (np.median(greys) < 128) == is_dark and np.ptp(greys) > 140


def test_a_legend_hides_no_curve_and_slicers_plots_get_theirs_back(host, panel):
    corner = PlotSeries("", [0, 60, 60], [98, 98, 0], RED)
    named = [PlotSeries(f"Structure {n}", [0, 1], [0, 1], BLUE) for n in range(6)]
    chart, picture = draw(host, panel, [corner, *named], x_range=(0, None), y_range=(0, 100))
    assert (*chart.GetXAxisRange(), *chart.GetYAxisRange()) == pytest.approx((0, 61.8, 0, 100))
    curve, keys = pixels_of(picture, (255, 0, 0)), pixels_of(picture, (0, 0, 255))
    keys = keys[keys[:, 0] < picture.shape[0] * 0.6]
    assert len(keys) > 60 and keys[:, 1].min() > curve[:, 1].max()
    host.application.select_module("SegmentEditor")
    assert slicer.app.layoutManager().plotWidget(0).plotView().chart().GetLegend().GetInline()


def test_a_band_is_filled_under_its_curve(host, panel):
    band = plots.band("Band", [10, 10], [30, 30], [100, 0], BLUE)
    series = [band, PlotSeries("", [20, 20], [0, 100], RED)]
    picture = draw(host, panel, series, x_range=(0, 60))[1]
    line = int(np.median(pixels_of(picture, (255, 0, 0))[:, 1]))
    beside = picture[60:-70, line + 5 : line + 30]
    assert np.abs(beside - 255 * np.array(band.colour)).max() < 2


def test_short_series_log_no_error_and_unnamed_ones_stay_so(host, panel, tmp_path):
    series = [PlotSeries("", [0.0] * count, [1.0] * count, RED) for count in range(3)]
    draw(host, panel, [*series, PlotSeries("Lost", [0, 1, 2], [None, 1, None], RED)])
    host.save_and_reopen_scene(tmp_path / "scene.mrb")
    host.wait_until(lambda: host.application.viewport.node.GetViewArrangement() == 7690)
    chart = panel.logic.view.results.find("Chart")
    assert [chart.GetNthPlotSeriesNode(n).GetName() for n in range(3)] == ["", "", "Lost"]
