"""A small job for each writer. Given a folder to prepare in, it writes version 0 or 1."""

from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import pytest

import anatomyrt
from anatomyrt.dose.engine.kernels import generic_beam
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.surface import Surface
from anatomyrt.io import images
from anatomyrt.io.beam_files import write_beam
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.dicom.export import write_case_dicom, write_fourdct_dicom
from anatomyrt.io.dicom.export.planning_images import write_planning_image, write_registration
from anatomyrt.io.fourdct.points import write_points
from anatomyrt.io.fourdct.table import find_phases, write_phase_table
from anatomyrt.io.images.transforms import write_transform
from anatomyrt.io.recordings.camera import write_camera_transform
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.io.storage.work_cache import write_arrays
from anatomyrt.io.strategy_file import write_basis
from anatomyrt.io.surfaces import write_surface
from anatomyrt.io.tables import write_table
from anatomyrt.motion.fourdct import FourDCT, Phase
from anatomyrt.motion.management.images import MID_POSITION
from anatomyrt.motion.propagation.image_registration import DeformationField
from anatomyrt.planning.case import Beam
from anatomyrt.planning.prediction.volume import PredictedDose
from anatomyrt.workflows.dvh import cohort_dvh
from anatomyrt.workflows.machine import make_machine
from anatomyrt.workflows.motion.dose import accumulate_dose
from anatomyrt.workflows.motion.track import track
from anatomyrt.workflows.planning.predict import write_predicted_dose
from anatomyrt.workflows.planning.protocols import library_protocol
from Testing.faults.samples import AXES, CASE, GRID, NOISE, ROWS, SAMPLES, STRUCTURES, basis, toy
from Testing.motion.toy_model import skin_at
from Testing.planning import test_recalculation as water


def remembering(write, *slow):
    """Each function that `slow` names runs once for each version."""
    results = {}

    def once(key, function):
        def call(*arguments, **keywords):
            if key not in results:
                results[key] = function(*arguments, **keywords)
            return results[key]

        return call

    def quickly(version, folder):
        with pytest.MonkeyPatch.context() as patch:
            for name in slow:
                patch.setattr(name, once((name, version), resolve_name(name)))
            write(version, folder)

    return quickly


def claimed(write):
    """For writers that a workflow calls inside its claim, after work too slow to repeat here."""

    def job(version, folder):
        with claim_folder(folder, "trial", ()).write() as scratch:
            write(version, scratch)

    return lambda home: job


def volume(version):
    return Volume(GRID, NOISE + version)


def fourdct(version):
    ct = volume(version).window((slice(0, 2), slice(None), slice(None)))
    return FourDCT((Phase(0, ct), Phase(50, ct)), "HFS", synthetic=True)


def field(version):
    return DeformationField(GRID, np.array([NOISE / 50 + version] * 3))


def _machine(home):
    plan = SAMPLES["machine of a plan"](home).path
    return lambda version, folder: make_machine(plan, folder / "a.toml", f"Linac {version}")


def _protocol(home):
    goals = SAMPLES["goals"](home).path
    return lambda v, folder: library_protocol(goals, output=folder / "a.toml", fractions=20 + v)


def _phase_table(home):
    rows = find_phases(SAMPLES["seq.nrrd"](home).path).rows
    return lambda version, folder: write_phase_table(folder / "a.csv", rows[version:])


def _cohort_table(home):
    for name in "ab":
        write_case_folder(home / name, CASE)

    def write(version, folder):
        cohort_dvh(home, [f"D{90 + version}%", "Dmean"], output=folder, workers=1)

    return remembering(write, "anatomyrt.workflows.dvh.for_each_case")


def _session(home):
    for number in range(3):
        write_surface(home / "frames" / f"{number}.ply", Surface(skin_at(5 * number).vertices))
    write_table(home / "frames" / "times.csv", ["frame", "time_s"], enumerate([0, 0.2, 0.4]))
    for version in (0, 1):
        write_table(home / f"{version}.csv", ["time_s", *AXES], [[0.2, -60, 0, version]])

    def write(version, folder):
        xray = home / f"{version}.csv"
        track(toy(), home / "frames", folder, xray=xray, contours_every=0, report=False)

    return write


def _accumulated_dose(home):
    grid = Grid.covering((-90, -30, -40), (-30, 30, 30), 10)

    def write(version, folder):
        dose = Volume(grid, (50 + version + grid.centres()[..., 2]).astype(np.float32))
        accumulate_dose(toy(), dose, folder, report=False)

    return remembering(write, "anatomyrt.workflows.motion.dose.in_threads")


def _recalculation(home):
    dose = Volume(water.GRID, water.BODY.astype(np.float32))
    write_case_dicom(home, water.phantom(False, beams=(Beam(0),), dose=dose), water.open_field)

    def write(version, folder):
        options = replace(water.COARSE, output_factor=1 + version / 10)
        anatomyrt.recalculate_plan(home, folder, options=options, report=False)

    module, slow = "anatomyrt.workflows.planning.recalculate", "_read tissue_for compare histograms"
    names = [f"{module}.{name}" for name in slow.split()]
    return remembering(write, *names, f"{module}.DoseEngine.dose", f"{module}.delivered_fluences")


def _planning_images(version, folder):
    scan = fourdct(version)
    middle = write_planning_image(folder / "CT", scan, MID_POSITION, scan.phases[0].ct)
    write_registration(folder / "phase_0.dcm", scan, 0, middle, field(version))


def _predicted_dose(version, folder):
    predicted = PredictedDose(volume(version), volume(version + 2), Volume(GRID, NOISE > 0), ())
    write_predicted_dose(folder, CASE, predicted)


WRITERS = {
    "machine": _machine,
    "protocol": _protocol,
    "phase table": _phase_table,
    "cohort table": _cohort_table,
    "session": _session,
    "accumulated dose": _accumulated_dose,
    "recalculation": _recalculation,
    "predicted dose": claimed(_predicted_dose),
    "planning images": claimed(_planning_images),
    "deformation": claimed(lambda v, f: write_transform(f / "a.h5", field(v))),
    "Jacobians": claimed(
        lambda v, f: images.write_sequence(f / "a.seq.nrrd", [volume(v)] * 2, ["0", "50"])
    ),
    "segmentation": claimed(
        lambda v, f: images.write_segmentation(f / "a.seg.nrrd", [*STRUCTURES.values()][v:], GRID)
    ),
    "strategy basis": claimed(lambda v, f: write_basis(f / "basis", basis(1 + v))),
    "camera": claimed(lambda v, f: write_camera_transform(f / "camera.txt", np.eye(4) + v)),
    "beam": claimed(lambda v, f: write_beam(f / "a.json", replace(generic_beam(), name=str(v)))),
    "points": claimed(lambda v, f: write_points(f / "a.csv", [(v, "p", xyz) for xyz in ROWS])),
    "4DCT": lambda _: lambda v, f: write_fourdct_dicom(f, fourdct(v)),
    "surface": lambda _: lambda v, f: write_surface(f / "a.vtp", Surface(ROWS + v)),
    "cache": lambda _: lambda v, f: write_arrays(f / "a.npz", volume(v).to_arrays()),
}
