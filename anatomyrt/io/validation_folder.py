"""A validation's results on disk: enough to review and report them without the 4DCT."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.surface import Surface
from anatomyrt.io.storage.atomic import require_complete
from anatomyrt.io.storage.work_cache import DAMAGE, read_arrays, write_arrays
from anatomyrt.motion.model import SKIN, MotionModel, lung_volumes_cc
from anatomyrt.motion.scan import PreparedScan, nearest
from anatomyrt.motion.segmentation.downsampling import reduced, window_around
from anatomyrt.motion.validation.results import ContourScore, Validation, ValidationRecord
from anatomyrt.motion.validation.scoring import SurfaceScore
from anatomyrt.synthetic import PHANTOM_NOTE

RECORD = "validation.json"
SURFACES = "surfaces.npz"
PICTURED_STRUCTURES, PICTURE_MARGIN_MM = 6, 35.0


@dataclass(frozen=True, eq=False)
class SurfacePair:
    """One structure on one phase. `tracked` is None on a phase that was not predicted."""

    reference: Surface
    tracked: Surface | None
    errors_mm: Array
    """Each tracked vertex's distance from the reference."""
    ct: Volume | None
    """Around the structure, on its worst phase only."""


@dataclass(frozen=True, eq=False)
class Overview:
    """The end-exhale phase, and how far the skin's patches move."""

    percent: float
    ct: Volume
    body: Volume
    patch_motion_mm: Array
    roi: Array
    up: Array
    skin_mm: Array
    """The rise of RoiMod's patches on each phase."""
    lungs_cc: Array

    @property
    def sides(self) -> tuple[str, str]:
        """What lies at the first and last columns of patches."""
        across = np.cross([0, 0, 1], self.up)
        names = ("Right", "Left") if across[0] else ("Front", "Back")
        return names if across.sum() > 0 else (names[1], names[0])


def write_validation(
    folder: Path,
    validation: Validation,
    rows: list[ContourScore],
    scores: list[SurfaceScore],
    scan: PreparedScan,
    model: MotionModel,
) -> None:
    exhale = scan.phases[model.exhale]
    body = exhale.outline(SKIN)
    ct = reduced(window_around(exhale.ct, body.grid.bounds), 2.5)
    arrays = {
        "overview/percent": exhale.percent,
        "overview/patch_motion": model.patch_motion_mm,
        "overview/roi": model.patches.roi,
        **_volume("overview/ct", ct, np.int16),
        **_volume("overview/body", body, np.float16),
        "overview/up": model.up,
        "overview/skin_mm": model.phasic[:, model.patches.roi].mean(axis=1) @ model.up,
        "overview/lungs_cc": lung_volumes_cc(model.structures),
    }
    names = sorted(model.structures, key=lambda name: name not in model.targets.followed)
    worst = [
        max((s for s in scores if s.name == name), key=lambda s: s.widest_gap_mm)
        for name in names[:PICTURED_STRUCTURES]
    ]
    for row, score in enumerate(scores):
        arrays |= _surface(f"{row}/reference", score.reference) | {f"{row}/errors": score.errors_mm}
        if score.tracked is not None:
            arrays |= _surface(f"{row}/tracked", score.tracked)
        if score in worst:
            ct = nearest(scan.phases, score.percent).ct
            ct = window_around(ct, score.reference.vertices, PICTURE_MARGIN_MM)
            arrays |= _volume(f"{row}/ct", ct, np.int16)
    write_arrays(folder / SURFACES, arrays)
    pictured = [scores.index(score) for score in worst]
    record = ValidationRecord(**vars(validation), rows=rows, pictured_rows=pictured)
    (folder / RECORD).write_text(json.dumps(record, indent=1, allow_nan=False), encoding="utf-8")


def read_record(folder: Path) -> ValidationRecord:
    require_complete(folder)
    with _reading(folder):
        stored = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        stored.setdefault("synthetic", PHANTOM_NOTE in stored["notes"])  # 0.1.0 had only the note.
        return ValidationRecord.from_json(stored)


def read_comparison(folder: Path, row: int) -> SurfacePair:
    """`row` counts the record's rows."""
    with _reading(folder):
        arrays = read_arrays(folder / SURFACES, f"{row}/")
        tracked = _read_surface(arrays, "tracked") if "tracked" in arrays else None
        ct = _read_volume(arrays, "ct") if "ct" in arrays else None
        return SurfacePair(_read_surface(arrays, "reference"), tracked, arrays["errors"], ct)


def read_overview(folder: Path) -> Overview:
    with _reading(folder):
        arrays = read_arrays(folder / SURFACES, "overview/")
        ct, body = _read_volume(arrays, "ct"), _read_volume(arrays, "body")
        rest = (arrays[key] for key in ("patch_motion", "roi", "up", "skin_mm", "lungs_cc"))
        return Overview(float(arrays["percent"]), ct, body, *rest)


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise InputError(f"{folder} holds no whole validation: validate again.") from error


def _surface(key: str, surface: Surface) -> dict[str, Any]:
    return {key: surface.vertices, f"{key}.triangles": surface.triangles.astype(np.int32)}


def _volume(key: str, volume: Volume, kind: type) -> dict[str, Any]:
    return Volume(volume.grid, volume.values.astype(kind)).to_arrays(key)


def _read_surface(arrays: dict[str, Array], key: str) -> Surface:
    return Surface(arrays[key], arrays[f"{key}.triangles"].astype(np.int64))


def _read_volume(arrays: dict[str, Array], key: str) -> Volume:
    stored = Volume.from_arrays(arrays, key)
    return Volume(stored.grid, stored.values.astype(np.float32))
