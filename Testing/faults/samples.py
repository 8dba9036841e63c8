"""One small, sound file for each reader, and what reading it gives."""

import gzip
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache, partial
from importlib import resources
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import uid

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.dose.engine.kernels import generic_beam
from anatomyrt.dose.engine.machines import built_in_machine
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.itk import to_image
from anatomyrt.geometry.structure import Structure
from anatomyrt.geometry.surface import Surface
from anatomyrt.io import images
from anatomyrt.io.beam_files import read_beam, read_commissioning, read_ct_curve, write_beam
from anatomyrt.io.cases import read_case
from anatomyrt.io.cases.folder import CONTOURS_SUFFIX, write_case_folder
from anatomyrt.io.dicom.beams import read_beams
from anatomyrt.io.fourdct import read_fourdct
from anatomyrt.io.fourdct.points import read_points, write_points
from anatomyrt.io.fourdct.table import find_phases, write_phase_table
from anatomyrt.io.library import Library
from anatomyrt.io.machine_file import read_machine, write_machine
from anatomyrt.io.match_file import read_match
from anatomyrt.io.model_file import read_model
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.io.protocol_table import read_goal_table
from anatomyrt.io.recordings.camera import write_camera_transform
from anatomyrt.io.recordings.frames import AXES, list_frames, read_camera_transform, read_xrays
from anatomyrt.io.recordings.sessions import read_session
from anatomyrt.io.recordings.traces import read_signal, read_trace
from anatomyrt.io.storage.raw import read_raw_case, write_raw_case
from anatomyrt.io.strategy_file import read_basis, write_basis
from anatomyrt.io.surfaces import SURFACE_SUFFIXES, read_surface, write_surface
from anatomyrt.io.tables import write_table
from anatomyrt.motion.management.basis import StrategyBasis, TargetBasis
from anatomyrt.planning.case import Beam, Case
from Testing.io.dicom import builders as b
from Testing.io.dicom.test_linking import MR_FRAME, ON_MR, registration, segmentation
from Testing.io.test_nifti import nifti
from Testing.io.test_vxp import recording
from Testing.motion.test_breathing_trace import waveform
from Testing.motion.toy_model import ball, toy_model
from Testing.planning.test_recalculation import positions

KEPT = Path(__file__).parents[1] / "io"
GRID = Grid.aligned((6, 7, 8), (-7, -6, -5), 2)
NOISE = np.random.default_rng(0).uniform(1, 50, GRID.shape).astype(np.float32)
ROWS = (np.random.default_rng(1).uniform(10, 90, (40, 3)).round(2) + 0.005).round(3)
TIMES = np.arange(len(ROWS)) / 4 + 0.125
STRUCTURES = {
    "PTV": Structure("PTV", Volume(GRID, NOISE > 20), colour=(255, 0, 0)),
    "Rectum": Structure("Rectum", Volume(GRID, NOISE < 30)),
}
CASE = Case("p", STRUCTURES, Volume(GRID, NOISE), None, {"PTV": 50.4}, 28, (Beam(180.0),))
GOALS = """\
Structure,Goal,Priority,Variation,Definition,Prescription
PTV,V95% >= 98%,Hard,95,CTV + 7 mm,60
PTV,D2% <= 64.2 Gy,Goal,,,
Rectum,V40.5Gy < 60%,Goal,65,,
Rectum,D2cc < 6000 cGy,Hard,,,
Bladder - PTV,Dmean < 30 Gy,Goal,32.5,,
Rückenmark,Dmax < 45 Gy,Hard,,,
"""
toy = cache(partial(toy_model, side=20))


@dataclass(frozen=True)
class Sample:
    path: Path
    read: Callable
    """Takes the path."""
    in_rows: bool = False
    """Text with no mark at its end. Cut between rows, it is a sound but shorter file."""
    checksum_from: int | None = None
    """The first byte that a checksum covers."""


def leaves(value, name=""):
    """Every number and text in a result, by where it is."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, np.ndarray):
        return {name: value.tolist()} if value.size > 500 else leaves(value.tolist(), name)
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, frozenset):
        value = dict(enumerate(sorted(value)))
    if not isinstance(value, dict):
        return {name: value}
    return {k: v for key, part in value.items() for k, v in leaves(part, f"{name}/{key}").items()}


def is_noted(found, expected):
    return any("/notes/" in key and text not in expected.values() for key, text in found.items())


def _case(path):
    return _with_doses(read_case(path.parent, need_dose=True))


def _with_doses(case):
    doses = [compute_dvh(s, case.dose).metric("Dmean") for s in case.structures.values()]
    return case, np.nan_to_num(doses)  # A structure beyond the dose grid has no mean.


def _dicom(place, syntax, folder):
    datasets = (*b.planned(), *b.ct(heights=(-3, 0, 3, 6), size=(4, 4)))
    return Sample(b.save(folder, *datasets, syntax=syntax)[place], _case)


def _rle(folder):
    dose = b.planned()
    slices = b.ct(heights=(-3, 0, 3), size=(8, 8))
    b.save(folder, *dose)
    for dataset, path in zip(slices, b.save(folder, *slices), strict=True):
        dataset.compress(uid.RLELossless, generate_instance_uid=False)
        dataset.save_as(path, enforce_file_format=True)
    return Sample(path, _case)


def _enhanced(folder):
    phases = {p: b.ct(b.breathing(p), heights=(-3, 0, 3), size=(4, 4)) for p in (0, 50)}
    return Sample(b.save(folder, b.enhanced(phases))[0], read_fourdct)


def _image(name, compressed, folder):
    sitk.WriteImage(to_image(Volume(GRID, NOISE)), str(folder / name), compressed)
    ends = {"a.nrrd": b"\n\n", "a.nii.gz": b"", "a.mha": b"LOCAL\n"}
    start = (folder / name).read_bytes().find(ends[name]) + len(ends[name]) if compressed else None
    return Sample(folder / name, images.read_volume, checksum_from=start)


def _segmentation(folder):
    images.write_segmentation(folder / "a.seg.nrrd", STRUCTURES.values(), GRID)
    return Sample(folder / "a.seg.nrrd", images.read_structures)


def _sequence(folder):
    volumes = [Volume(GRID, (NOISE * n - 1000).astype(np.int16)) for n in (1, 2, 3, 4)]
    images.write_sequence(folder / "a.seq.nrrd", volumes, ["0", "25", "50", "75"])
    return Sample(folder / "a.seq.nrrd", read_fourdct)


def _phase_table(folder):
    sequence = _sequence(folder).path
    rows = find_phases(sequence).rows
    write_phase_table(folder / "phases.csv", rows)
    return Sample(
        folder / "phases.csv", lambda p: [r.percent for r in find_phases(sequence, p).rows]
    )


def _case_file(name, folder):
    write_case_folder(folder, CASE)
    return Sample(folder / name, _case)


def _surface(suffix, folder):
    write_surface(folder / f"a{suffix}", Surface(ROWS, ball(count=len(ROWS)).triangles))
    return Sample(folder / f"a{suffix}", read_surface, in_rows=suffix in (".obj", ".xyz"))


def _text_cloud(folder):
    fields = "".join(f"property float {axis}\n" for axis in "xyz")
    header = f"ply\nformat ascii 1.0\nelement vertex {len(ROWS)}\n{fields}end_header"
    np.savetxt(folder / "a.ply", ROWS, "%.3f", header=header, comments="")
    return Sample(folder / "a.ply", read_surface)


def _protocol(folder):
    shipped = resources.files("anatomyrt") / "data" / "protocols" / "cervix.toml"
    (folder / "a.toml").write_bytes(shipped.read_bytes())
    return Sample(folder / "a.toml", lambda p: replace(read_protocol(p), text=""), in_rows=True)


def _beam(folder):
    write_beam(folder / "beam.json", generic_beam())
    return Sample(folder / "beam.json", read_beam)


def _commissioning(name, folder):
    sides, depths = np.array([30, 50, 80, 100, 150, 200, 250, 300]), np.arange(0, 301, 20)
    ratios = np.exp(-np.outer(depths, 0.005 - sides / 2e5))
    np.savetxt(folder / "tpr.dat", np.vstack([np.r_[0, sides], np.c_[depths, ratios]]), "%.4f")
    np.savetxt(folder / "of.dat", np.c_[sides, (sides / 100) ** 0.1])
    np.savetxt(folder / "primflu.dat", np.c_[depths, 1 + depths / 7000], "%.4f")
    parameters = b"fwhm_gauss 5\ndose_reference_depth 100\nphoton_energy 6\nSAD 1000\n"
    (folder / "params.dat").write_bytes(parameters)
    return Sample(folder / name, lambda path: read_commissioning(path.parent), in_rows=True)


def _table(read, folder):
    write_table(folder / "a.csv", ["time_s", *AXES], np.c_[TIMES, ROWS].tolist())
    return Sample(folder / "a.csv", read, in_rows=True)


def _frames(folder):
    rows = [(f"frame_{n}.ply", time_s) for n, time_s in enumerate(TIMES)]
    write_table(folder / "times.csv", ["file", "time_s"], rows)
    return Sample(folder / "times.csv", lambda path: list_frames(path.parent), in_rows=True)


def _points(folder):
    write_points(folder / "a.csv", [(50, f"p{n}", xyz) for n, xyz in enumerate(ROWS)])
    return Sample(folder / "a.csv", lambda path: read_points(path, [0, 50]), in_rows=True)


def _transform(suffix, folder):
    pose = sitk.Euler3DTransform((0, 0, 0), 0.1, 0.2, 0.3, (12.5, -31.25, 47.5))
    sitk.WriteTransform(pose, str(folder / f"a{suffix}"))
    return Sample(folder / f"a{suffix}", read_camera_transform)


def _camera(folder):
    pose = np.c_[np.eye(4, 3), [12.5, -31.25, 47.5, 1]]
    write_camera_transform(folder / "camera.txt", pose)
    return Sample(folder / "camera.txt", read_camera_transform, in_rows=True)


def _vxp(folder):
    return Sample(recording(folder / "a.vxp", count=40), read_trace, in_rows=True)


def _waveform(folder):
    depth = (100 * ROWS[:, 0]).round()
    return Sample(waveform(folder / "a.dcm", {"109117": depth}), read_trace)


def _session(folder):
    vectors = [p + axis for p in ("", "marker_", "shift_") for axis in AXES]
    header = ["time_s", "tracking", "gate_open", *vectors, *(f"turn_{a}_deg" for a in "xyz")]
    rows = np.c_[TIMES, np.ones((len(TIMES), 2)), ROWS, ROWS, ROWS / 50, ROWS / 50].round(3)
    write_table(folder / "trajectory.csv", [*header, "target"], [[*r, "Tumour"] for r in rows])
    read = partial(read_session, model=toy(), model_id=None, gated=True)
    return Sample(folder / "trajectory.csv", read, in_rows=True)


def _goals(folder):
    (folder / "a.csv").write_text(GOALS, "utf-8")
    return Sample(folder / "a.csv", lambda p: read_goal_table(p, {"PTV": 60}, 20), in_rows=True)


def _machine(folder):
    write_machine(folder / "a.toml", built_in_machine("agility"))
    return Sample(folder / "a.toml", lambda path: replace(read_machine(path), sources=()))


def _ct_curve(folder):
    hounsfield = np.r_[-1000, -700, -480, -90, 0, 60, 240, 830, 1250]
    write_table(folder / "a.csv", ["HU", "Density"], np.c_[hounsfield, 1 + hounsfield / 1001])
    return Sample(folder / "a.csv", read_ct_curve, in_rows=True)


def _arc(read, folder):
    """Three control points of two leaf pairs."""
    plan, kinds = b.planned()[1], ("ASYMX", "ASYMY", "MLCX")

    def point(n):
        stated = [-20, 20], [-10, 10], [-15.5 + n, -12.5, 12.5, 15.5 - n]
        return b.item(
            CumulativeMetersetWeight=n / 2,
            GantryAngle=10 + 20 * n,
            BeamLimitingDevicePositionSequence=positions(**dict(zip(kinds, stated, strict=True))),
        )

    points = [point(n) for n in range(3)]
    first = {"BeamLimitingDeviceAngle": 30, "PatientSupportAngle": 0, "DoseRateSet": 400}
    points[0].update(first | {"IsocenterPosition": [1, 2, 3], "NominalBeamEnergy": 6})
    devices = [b.item(RTBeamLimitingDeviceType=kind) for kind in kinds]
    devices[2].LeafPositionBoundaries = [-10, 0, 10]
    beam = b.item(BeamNumber=1, TreatmentMachineName="Linac", NumberOfControlPoints=3)
    beam.BeamLimitingDeviceSequence, beam.ControlPointSequence = devices, points
    beam.ReferencedPatientSetupNumber = 1
    plan.BeamSequence = [beam]
    plan.FractionGroupSequence[0].ReferencedBeamSequence = [
        b.item(ReferencedBeamNumber=1, BeamMeterset=212.5)
    ]
    plan.PatientSetupSequence = [b.item(PatientSetupNumber=1, PatientPosition="HFP")]
    return Sample(b.save(folder, plan)[0], read)


def _registration(folder):
    contours = b.rtstruct({"GTV": ON_MR}, frame=MR_FRAME)
    paths = b.save(folder, registration(), contours, b.rtdose())
    return Sample(paths[0], lambda _: _with_doses(read_case(paths, need_dose=True)))


def _dicom_segmentation(folder):
    dataset = segmentation("GTV", b.ct())
    return Sample(b.save(folder, dataset, b.rtdose())[0], _case)


def _contours(folder):
    write_case_folder(folder, CASE)
    path = folder / f"a{CONTOURS_SUFFIX}"
    path.write_text(json.dumps({"GTV": np.array(b.box()).tolist()}))
    return Sample(path, _case)


def _phase_contours(folder):
    slices = {p: b.phase(p, f"Gated, {p}%", heights=(-3, 0, 3), size=(4, 4)) for p in (0, 50)}
    b.save(folder / "ct", *slices[0], *slices[50])
    (path,) = b.save(folder, b.rtstruct({"GTV": b.box()}, slices[50]))

    def read(path):
        scan = read_fourdct(folder / "ct", [path])
        return [{"notes": scan.notes}, *((p.percent, p.structures) for p in scan.phases)]

    return Sample(path, read)


def _phase_mask(folder):
    sequence, path = _sequence(folder).path, _segmentation(folder).path
    return Sample(path, lambda _: read_fourdct(sequence, [f"{path}@50"]).phases)


def _named_labels(folder):
    table = '<LabelTable><Label Key="1">liver</Label><Label Key="2">spleen</Label></LabelTable>'
    path = nifti(folder / "a.nii.gz", (NOISE // 20).astype(int), xml=table)
    (folder / "a.nii").write_bytes(gzip.decompress(path.read_bytes()))
    return Sample(folder / "a.nii", images.read_structures)


def basis(depth=1.0):
    masks = np.array([NOISE > 20] * 10)
    target = TargetBasis(toy().structures["Tumour"], "GTV", GRID, masks, GRID, masks)
    return StrategyBasis(toy().percents, depth * np.linspace(0, 1, 10), GRID, {"GTV": target}, None)


def _basis(folder):
    write_basis(folder / "basis", basis())
    return Sample(folder / "basis", read_basis, checksum_from=0)


def _raw(name, folder):
    write_raw_case(folder, CASE)
    return Sample(folder / name, lambda path: read_raw_case(path.parent), checksum_from=0)


def _kept(name, read, folder):
    return Sample(Path(shutil.copy(KEPT / name, folder)), read, checksum_from=0)


def _whole_library(path):
    with Library.open(path) as library:
        ids = [entry.id for entry in library.all_entries()]
        return [(library.case(i), library.dvhs(i), library.target(i)) for i in ids]


IMPLICIT, EXPLICIT = uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian
SAMPLES = {
    "RTSTRUCT": partial(_dicom, 0, IMPLICIT),
    "RTPLAN": partial(_dicom, 1, EXPLICIT),
    "RTDOSE": partial(_dicom, 2, IMPLICIT),
    "CT": partial(_dicom, 4, EXPLICIT),
    "deflated RTDOSE": partial(_dicom, 2, uid.DeflatedExplicitVRLittleEndian),
    "RLE CT": _rle,
    "enhanced CT": _enhanced,
    **{name: partial(_image, f"a.{name}", False) for name in ("nrrd", "nii", "mha")},
    **{f"packed {name}": partial(_image, f"a.{name}", True) for name in ("nrrd", "nii.gz", "mha")},
    "seg.nrrd": _segmentation,
    "seq.nrrd": _sequence,
    "phase table": _phase_table,
    **{name: partial(_case_file, name) for name in ("case.json", "PTV.nrrd", "dose.nrrd")},
    **{suffix[1:]: partial(_surface, suffix) for suffix in SURFACE_SUFFIXES},
    "text ply": _text_cloud,
    "protocol": _protocol,
    "beam": _beam,
    **{f"{n}.dat": partial(_commissioning, f"{n}.dat") for n in ("tpr", "of", "params", "primflu")},
    "trace": partial(_table, read_trace),
    "signal": partial(_table, read_signal),
    "X-rays": partial(_table, read_xrays),
    "frames": _frames,
    "points": _points,
    **{suffix[1:]: partial(_transform, suffix) for suffix in (".tfm", ".h5")},
    "camera": _camera,
    "vxp": _vxp,
    "waveform": _waveform,
    "session": _session,
    "goals": _goals,
    "machine": _machine,
    "CT curve": _ct_curve,
    "beams of a plan": partial(_arc, read_beams),
    "machine of a plan": partial(_arc, read_machine),
    "REG": _registration,
    "SEG": _dicom_segmentation,
    "contours": _contours,
    "RTSTRUCT of a phase": _phase_contours,
    "mask of a phase": _phase_mask,
    "named labels": _named_labels,
    "strategy basis": _basis,
    **{f"raw {name}": partial(_raw, name) for name in ("structures", "dose.npz")},
    "match": partial(_kept, "format-1.match", read_match),
    "model": partial(_kept, "format-1.model", read_model),
    "library": partial(_kept, "format-1.library", _whole_library),
}
