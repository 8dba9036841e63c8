import shutil

import numpy as np
import pytest
from scipy.special import erf

from anatomyrt.dose.engine.commissioning import central_doses, held_out_errors
from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.engine.kernels import generic_beam
from anatomyrt.dose.engine.operator import FluenceGrid
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.io.beam_files import read_beam, read_commissioning
from Testing.benchmarks.dose_gpu import compare
from Testing.devices import StandInGpu, gpu_or_skip
from Testing.dose.pencil_reference import FinePencilBeam
from Testing.dose.water_tank import scan_agreement, tank_dose

LEFT, POSTERIOR, SUPERIOR = np.eye(3)
MODEL = generic_beam()


@pytest.mark.parametrize(
    ("position", "ceiling", "at_90", "gantry"),
    [
        ("HFS", -POSTERIOR, LEFT, SUPERIOR),
        ("HFP", POSTERIOR, -LEFT, SUPERIOR),
        ("FFS", -POSTERIOR, -LEFT, -SUPERIOR),
        ("FFP", POSTERIOR, LEFT, -SUPERIOR),
        ("HFDR", LEFT, POSTERIOR, SUPERIOR),
        ("HFDL", -LEFT, -POSTERIOR, SUPERIOR),
        ("FFDR", LEFT, -POSTERIOR, -SUPERIOR),
        ("FFDL", -LEFT, POSTERIOR, -SUPERIOR),
    ],
)
def test_fields_stand_where_iec_61217_puts_them(position, ceiling, at_90, gantry):
    def aimed(*angles):
        return Field.aimed((0, 0, 0), *angles, position=position)

    assert aimed(0).axes == pytest.approx(np.array([at_90, gantry, ceiling]))
    assert aimed(90).source_mm == pytest.approx(1000 * at_90)
    # Both turn anticlockwise seen from above: the couch's head end swings to gantry 270.
    assert aimed(270, 90).source_mm == pytest.approx(1000 * gantry)
    assert aimed(0, 0, 90).axes[0] == pytest.approx(gantry)


def test_an_unknown_position_is_refused():
    with pytest.raises(InputError, match="SITTING"):
        Field.aimed((0, 0, 0), 0, position="SITTING")


def test_depth_follows_oblique_rays_through_a_lung_slab():
    grid = Grid.aligned((20, 100, 200), (-199, 1, -19), 2)
    y = grid.centres()[..., 1]
    density = Volume(grid, np.where((y > 40) & (y < 100), 0.25, 1))
    field = Field.aimed((0, 120, 0), 30)
    points = np.array([[0, 120, 0], [40, 150, 10], [-30, 30, -5]], "f4")
    rays = points - field.source_mm
    expected = np.array([75, 105, 30]) * np.linalg.norm(rays, axis=1) / rays[:, 1]
    assert field.depths_mm(density, points.T) == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize("side", [30, 100, 200])
def test_the_engine_gives_the_fitted_doses_and_the_inverse_square_law(side):
    fitted = central_doses(MODEL, np.array([side]), np.array([100]))[0]
    assert tank_dose(MODEL, side, 900, [0], 100) == pytest.approx(fitted, rel=0.006)
    assert tank_dose(MODEL, side, 800, [0], 200, 0.5) == pytest.approx(fitted, rel=0.006)
    assert tank_dose(MODEL, side, 1000, [0], 100) / fitted == pytest.approx(1 / 1.1**2, rel=0.02)


def test_the_field_diverges_and_its_penumbra_widens_with_depth():
    x = np.arange(30, 90, 0.25)
    widths = []
    for depth in (20, 250):
        profile = tank_dose(MODEL, 100, 900, x, depth) / tank_dose(MODEL, 100, 900, [0], depth)
        low, half, high = np.interp([0.2, 0.5, 0.8], profile[::-1], x[::-1])
        assert half == pytest.approx(50 * (900 + depth) / 1000, abs=0.6)
        widths.append(low - high)
    assert 3 < widths[0] < 0.75 * widths[1]


def test_the_operator_has_the_right_adjoint_and_agrees_with_the_final_dose():
    random = np.random.default_rng(0)
    water = Volume(Grid.covering([-60] * 3, [60] * 3, 5), np.ones((25, 25, 25)))
    fields = [Field.aimed((0, 0, 0), 20), Field.aimed((0, 0, 0), 250, 30, 45, "FFP")]
    engine = FinePencilBeam(MODEL, fields, water, random.uniform(-55, 55, (3000, 3)))
    grid = FluenceGrid(np.arange(-40, 31, 5.0), np.arange(-20, 26, 5.0))
    fluence, slopes = random.uniform(50, 100, (2, 9, 14)), random.random(3000)
    operator = engine.operator(grid)
    dose = operator.forward(fluence)
    assert dose @ slopes == pytest.approx(np.vdot(fluence, operator.adjoint(slopes)), rel=1e-5)
    assert abs(dose - engine.dose(grid, fluence)).max() < 0.02 * dose.max()


def test_convolving_every_kernel_at_once_as_a_gpu_does_changes_no_dose():
    assert max(step["difference"] for step in compare(StandInGpu(), 15, 1).values()) < 1e-5


def test_the_gpu_gives_the_same_doses():
    gpu = gpu_or_skip()
    assert max(step["difference"] for step in compare(gpu, 2.5, 1).values()) < 1e-3


@pytest.mark.parametrize("linac", ["artiste", "synergy"])
def test_fields_left_out_of_the_fit_are_within_two_percent(real_data, linac):
    errors = held_out_errors(read_commissioning(real_data / "beam-6mv" / linac))
    assert len(errors) == 8
    assert max(errors.values()) < 2


def test_the_generic_beam_matches_scans_that_it_was_not_fitted_to(real_data):
    for side, name in ((50, "05x05"), (100, "10x10")):
        found = scan_agreement(MODEL, real_data / f"beam-6mv/water-tank/06MV_{name}.mcc", side)
        assert found["profile_gamma_percent"] > 95
        assert found["depth_dose_percent_of_maximum"] < 2


@pytest.fixture
def tables(tmp_path):
    """A made-up linac whose scatter follows another law than the model's Gaussians."""
    sides, depths = np.array([10, 30, 50, 80, 100, 150, 200, 300]), np.r_[0:20:4, 20:301:20]
    primary = (1 - 0.6 * np.exp(-depths / 4)) * np.exp(-0.005 * depths)
    scatter = 1 + np.outer(0.15 + depths / 300, sides / (sides + 150))
    doses = primary[:, None] * scatter * erf(sides / 6) ** 2
    reference = doses[list(depths).index(100)]
    folder = tmp_path / "my linac é"
    folder.mkdir()
    np.savetxt(folder / "tpr.dat", np.vstack([np.r_[0, sides], np.c_[depths, doses / reference]]))
    np.savetxt(folder / "of.dat", np.c_[sides, reference / reference[4]], header="Output factors")
    (folder / "params.dat").write_text(
        "SAD 1000\nphoton_energy 6\nfwhm_gauss 5\ndose_reference_depth 100"
    )
    return folder


def test_a_fitted_beam_has_its_calibration(cli, tables, tmp_path):
    result = cli("beam", "fit", tables, "-o", tmp_path / "beam.json", "--gy-per-mu", 0.008)
    assert max(row["worst_percent"] for row in result["held_out"]) < 2
    model = read_beam(tmp_path / "beam.json")
    assert model.name == "my linac é"
    assert tank_dose(model, 100, 900, [0], 100) == pytest.approx(0.008, rel=0.01)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("tpr.dat", ""),
        ("tpr.dat", "0 1 2\n1 2"),
        ("tpr.dat", "0 3 5 10\n0 1 1 1\n30 1 1 1"),
        ("of.dat", "10 nan\n300 1"),
        ("of.dat", "1 0.7\n30 1.1"),
        ("params.dat", "SAD 100\nphoton_energy 6"),
        ("primflu.dat", "0 0\n10 1"),
    ],
)
def test_bad_tables_are_refused_by_name(cli, tables, tmp_path, file, text):
    (tables / file).write_text(text)
    assert file in cli.error("beam", "fit", tables, "-o", tmp_path / "beam.json")
    assert not (tmp_path / "beam.json").exists()


def test_tables_with_no_field_to_check_on_are_refused(cli, tables, tmp_path):
    for file, place in (("tpr.dat", np.s_[0, 1:]), ("of.dat", np.s_[:, 0])):
        table = np.loadtxt(tables / file)
        table[place] = 10, 15, 20, 25, 250, 300, 350, 400
        np.savetxt(tables / file, table)
    assert "3 to 20 cm" in cli.error("beam", "fit", tables, "-o", tmp_path / "beam.json")


def test_a_mistyped_output_factor_is_caught(cli, tables, tmp_path):
    outputs = np.loadtxt(tables / "of.dat")
    outputs[3, 1] *= 1.1
    np.savetxt(tables / "of.dat", outputs)
    assert "80 mm field" in cli.error("beam", "fit", tables, "-o", tmp_path / "beam.json")
    shutil.rmtree(tables)
    assert "params.dat" in cli.error("beam", "fit", tables, "-o", tmp_path / "beam.json")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: "[1]",
        lambda text: text.replace('"format": 1', '"format": 2'),
        lambda text: text.replace('"sad_mm": 1000.0', '"sad_mm": NaN'),
        lambda text: text.replace('"sad_mm": 1000.0', '"sad_mm": "1000"'),
        lambda text: text.replace('"depths_mm": [0.0, ', '"depths_mm": ['),
    ],
)
def test_a_damaged_beam_file_is_refused(tmp_path, damage):
    (tmp_path / "beam.json").write_text(damage(MODEL.to_json()))
    with pytest.raises(InputError, match=r"beam\.json is not a beam"):
        read_beam(tmp_path / "beam.json")
