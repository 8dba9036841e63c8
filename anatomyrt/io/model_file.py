"""The motion model's file: a zip of plain NumPy arrays with a JSON header, never a pickle."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from anatomyrt import __version__
from anatomyrt.arguments import checked
from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.surface import Surface
from anatomyrt.hashing import file_sha256
from anatomyrt.io.storage.outputs import Inputs, Output, claim_file
from anatomyrt.io.storage.work_cache import DAMAGE, read_arrays
from anatomyrt.motion.correlation import VARIANTS, Correlation
from anatomyrt.motion.model import MotionModel, Track
from anatomyrt.motion.patches import PATCH_COUNT, Patches
from anatomyrt.motion.targets import Targets
from anatomyrt.synthetic import PHANTOM_NOTE

FORMAT = "AnatomyRT motion model"
VERSION = 2
"""Format 2 added the targets, ROI types, case and frame ids, and whether it is of a phantom."""
MAX_BYTES = 2 * 1024**3


@checked
def write_model(path: Path | str, model: MotionModel) -> None:
    """Save a motion model. It holds no name, Patient ID, date or UID.

    Args:
        path: The file to write. Only an earlier motion model is replaced.
        model: From `build_model` or `read_model`.
    """
    claim = claim_model(Path(path))
    arrays: dict[str, Any] = {
        "percents": model.percents,
        "up": model.up,
        "patches": model.patches.of_vertex,
        "roi": model.patches.roi,
    }
    tracks = {"skin": model.skin}
    tracks |= {f"structure{i}": track for i, track in enumerate(model.structures.values())}
    tracks |= {f"point{i}": track for i, track in enumerate(model.points.values())}
    if model.interior is not None:
        tracks["interior"] = model.interior
    for key, track in tracks.items():
        arrays[f"{key}.vertices"] = track.reference.vertices
        arrays[f"{key}.triangles"] = track.reference.triangles
        arrays[f"{key}.displacements"] = track.displacements.astype(np.float32)
    for variant, correlation in model.correlations.items():
        arrays[f"{variant}.offset"] = correlation.offset
        arrays[f"{variant}.gain"] = correlation.gain
        arrays[f"{variant}.held_out"] = correlation.held_out_weights
    if model.ct is not None:
        arrays |= Volume(model.ct.grid, np.round(model.ct.values).astype(np.int16)).to_arrays("ct")
    header = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        "structures": list(model.structures),
        "points": list(model.points),
        "sources": {key: track.sources for key, track in tracks.items()},
        "variants": {
            v: {"modes": c.modes, "ridge": c.ridge} for v, c in model.correlations.items()
        },
        "ct_phase": model.ct_phase,
        "notes": model.notes,
        "targets": model.chosen_targets and vars(model.chosen_targets),
        "case_id": model.case_id,
        "synthetic": model.synthetic,
        "kinds": model.kinds,
        "frame_id": model.frame_id,
    }
    with claim.write() as scratch, scratch.open("wb") as stream:
        np.savez_compressed(stream, allow_pickle=False, header=json.dumps(header), **arrays)


def claim_model(path: Path, inputs: Inputs = ()) -> Output:
    """A model replaces only a sound model, which its zip checksums show to be unedited."""
    if path.is_dir():
        raise InputError(f"{path} is a folder: give the model a file name.")
    return claim_file(path, "motion model", inputs, is_ours=_is_model)


def model_id(path: Path) -> str:
    """What ties a result to one model file: the start of its SHA-256."""
    return file_sha256(path)[:12]


def _is_model(path: Path) -> bool:
    try:
        read_model(path)
    except InputError:
        return False
    return True


@checked
def read_model(path: Path | str) -> MotionModel:
    """Open a motion model that this release or an earlier one saved.

    Args:
        path: The model's file.

    Returns:
        The model, for `Tracker`.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no motion model at {path}: build one from the 4DCT.")
    try:
        with zipfile.ZipFile(path) as archive:
            _require(sum(entry.file_size for entry in archive.infolist()) <= MAX_BYTES)
        arrays = read_arrays(path)
        header = json.loads(str(arrays["header"]))
        _require(header["format"] == FORMAT)
        if header["version"] > VERSION:
            raise InputError(
                f"{path} is a motion model of format {header['version']}, newer than this "
                f"release reads ({VERSION}): update AnatomyRT."
            )
        _require(header["version"] >= 1)
        return _decode(header, arrays)
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged or is not a motion model: restore it, or build it again."
        ) from error


def _decode(header: dict[str, Any], arrays: dict[str, Array]) -> MotionModel:
    def numbers(key: str, *shape: int) -> Array:
        """A finite array of this shape, in which -1 stands for any length."""
        array = arrays[key]
        _require(all(n in (-1, m) for n, m in zip(shape, array.shape, strict=True)))
        _require(np.isfinite(array).all())
        return array.astype(float)

    def indices(key: str, limit: int, *shape: int) -> Array:
        array = numbers(key, *shape).astype(np.int64)
        _require(((array >= 0) & (array < limit)).all())
        return array

    def track(key: str) -> Track:
        vertices = numbers(f"{key}.vertices", -1, 3)
        surface = Surface(vertices, indices(f"{key}.triangles", len(vertices), -1, 3))
        sources = tuple(map(str, header["sources"][key]))
        _require(len(sources) == phases and len(vertices))
        return Track(surface, numbers(f"{key}.displacements", phases, len(vertices), 3), sources)

    def correlation(variant: str) -> Correlation:
        return Correlation(
            numbers(f"{variant}.offset", phases),
            numbers(f"{variant}.gain", phases, 6 * PATCH_COUNT),
            int(header["variants"][variant]["modes"]),
            float(header["variants"][variant]["ridge"]),
            numbers(f"{variant}.held_out", phases, phases),
        )

    percents = numbers("percents", -1)
    phases = len(percents)
    _require(len(np.unique(percents % 100)) == phases and header["ct_phase"] in range(phases))
    skin = track("skin")
    ct = None
    if "ct" in arrays:
        values = numbers("ct", -1, -1, -1).astype(np.float32)
        ct = Volume(Grid(values.shape, numbers("ct.origin", 3), numbers("ct.axes", 3, 3)), values)
    if header["version"] == 1:
        header |= {"targets": None, "case_id": ""}
    targets = None
    if stored := header["targets"]:
        targets = Targets(tuple(stored["names"]), tuple(stored["candidates"]))
        _require({*targets.followed} <= {*header["structures"], *header["points"]})
    return MotionModel(
        percents,
        skin,
        numbers("up", 3),
        Patches(
            indices("patches", PATCH_COUNT, len(skin.reference.vertices)),
            indices("roi", PATCH_COUNT, -1),
        ),
        {str(name): track(f"structure{i}") for i, name in enumerate(header["structures"])},
        {str(name): track(f"point{i}") for i, name in enumerate(header["points"])},
        {variant: correlation(variant) for variant in VARIANTS},
        track("interior") if "interior" in header["sources"] else None,
        ct,
        int(header["ct_phase"]),
        tuple(map(str, header["notes"])),
        targets,
        str(header["case_id"]),
        bool(header.get("synthetic", PHANTOM_NOTE in header["notes"])),
        {str(name): str(kind) for name, kind in header.get("kinds", {}).items()},
        str(header.get("frame_id", "")),
    )


def _require(condition: object) -> None:
    if not condition:
        raise ValueError("Inconsistent model file")
