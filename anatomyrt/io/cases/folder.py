"""Case folders: a mask for each structure, with an optional dose, CT and `case.json`."""

import difflib
import json
import math
import re
from collections.abc import Collection, Iterable
from dataclasses import asdict, fields, replace
from pathlib import Path

import numpy as np

from anatomyrt.errors import InputError
from anatomyrt.geometry.contours import Contours
from anatomyrt.geometry.grid import Grid, Volume, box_corners
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.images import (
    image_stem,
    read_description,
    read_structures,
    read_volume,
    require_placed_alike,
    write_segmentation,
    write_volume,
)
from anatomyrt.io.storage.atomic import require_complete
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.io.text_files import require_at_most
from anatomyrt.planning.case import MAX_DOSE_GY, POSITIONS, PREDICTION_LABEL, Beam, Case

DETAILS_FILE = "case.json"
UNCERTAINTY_FILE = "dose-uncertainty.nrrd"
"""Lies beside a predicted dose, and is no mask."""
CONTOURS_SUFFIX = "contours.json"
"""Ends the name of a file that lists polygons by structure."""
MAX_CONTOURS_MB = 100
CASE_FOLDER_FILES = ("*.nrrd", DETAILS_FILE)
_CASE_KEYS = ("prescription_gy", "fractions", "position", "technique", "beams", "synthetic")
DETAILS_KEYS = (*_CASE_KEYS, "densities", "points_mm")
REMARK_KEYS = ("comment", "comments", "note", "notes", "description", "source")
"""These, and keys that start with an underscore, are the user's own."""
MIN_MASK_VOXELS = 100
"""One voxel more or less then changes a volume by 1% at most."""
MAX_DETAILS_MB = 1  # A real one is a few kB.
_NO_FILE_NAME = re.compile(
    r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$|^(ct|dose)$|^(con|prn|aux|nul|com\d|lpt\d) *(\.|$)', re.I
)
_Points = tuple[tuple[float, float, float], ...]


def image_files(folder: Path) -> list[Path]:
    """The folder's own images, hidden ones aside. A folder that has any may be a case."""
    files = sorted(file for file in folder.iterdir() if file.name != UNCERTAINTY_FILE)
    return [f for f in files if image_stem(f) and not f.name.startswith(".") and f.is_file()]


def is_contours_file(file: Path) -> bool:
    return file.name.lower().endswith(CONTOURS_SUFFIX) and not file.name.startswith(".")


def read_case_folder(folder: Path, with_ct: bool = True, with_dose: bool = True) -> Case:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder: check the path.")
    require_complete(folder)
    volumes: dict[str, Path] = {}
    structures: dict[str, Structure] = {}
    case, densities, points_mm = _read_details(folder / DETAILS_FILE)
    require_placed_alike(files := image_files(folder))
    for file in (*files, *filter(is_contours_file, sorted(folder.iterdir()))):
        role = (image_stem(file) or "").lower()
        if role in ("ct", "dose"):
            if volumes.setdefault(role, file) != file:
                raise InputError(f"{folder.name} has two {role} files: remove one.")
            continue
        found = _read_contours(file) if is_contours_file(file) else read_structures(file)
        for name, structure in found.items():
            if structures.setdefault(name, structure) is not structure:
                raise InputError(f"{folder.name} has two structures named {name!r}: remove one.")
    if not structures:
        raise InputError(f"{folder.name} has no structures: add a mask such as PTV.nrrd.")
    empty = [name for name, structure in structures.items() if not structure.volume_cc]
    for name, points in points_mm.items():
        structure = structures.get(name, Structure(name, Contours(())))
        structures[name] = replace(structure, points_mm=points)
    _require_known(densities, structures, f"{folder.name}/{DETAILS_FILE}", "structure")
    structures |= {name: replace(structures[name], density=densities[name]) for name in densities}
    return replace(
        case,
        id=folder.resolve().name,
        structures=structures,
        dose=read_dose(volumes["dose"]) if with_dose and "dose" in volumes else None,
        ct=read_volume(volumes["ct"]) if with_ct and "ct" in volumes else None,
        notes=tuple(f"{name} is empty." for name in empty),
        has_predicted_dose=with_dose and "dose" in volumes and is_predicted(volumes["dose"]),
    )


def _read_contours(file: Path) -> dict[str, Structure]:
    require_at_most(file, MAX_CONTOURS_MB)
    try:
        shapes = {
            name: tuple(np.array([_point(point) for point in polygon]) for polygon in polygons)
            for name, polygons in json.loads(file.read_bytes()).items()
        }
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(
            f'{file.name} is not valid: write it like {{"GTV": [[[x, y, z], ...], ...]}}, with '
            "closed polygons in LPS mm."
        ) from error
    return {name: Structure(name, Contours(polygons)) for name, polygons in shapes.items()}


def read_dose(path: Path) -> Volume:
    """A dose image, which must be in Gy."""
    dose = read_volume(path)
    low, high = float(dose.values.min()), float(dose.values.max())
    if high > MAX_DOSE_GY or low < -0.05 * high:
        raise InputError(f"{path.name} runs from {low:g} to {high:g}: save the dose in Gy.")
    return Volume(dose.grid, dose.values.astype(np.result_type(dose.values, np.float32)))


def is_predicted(dose_file: Path) -> bool:
    return read_description(dose_file).startswith(PREDICTION_LABEL)


def write_case_folder(folder: Path, case: Case) -> None:
    """Masks keep their grids. Contours are filled on the CT's grid, or else at 1 mm.

    Only an earlier, unedited case folder is replaced.
    """
    output = claim_folder(folder, "case folder", CASE_FOLDER_FILES)
    each = case.structures.items()
    details = {
        "prescription_gy": case.prescription_gy,
        "fractions": case.fractions,
        "position": case.position,
        "technique": case.technique,
        "synthetic": case.synthetic,
        "beams": [asdict(beam) for beam in case.beams],
        "densities": {name: s.density for name, s in each if s.density is not None},
        "points_mm": {name: s.points_mm for name, s in each if s.points_mm},
    }
    with output.write() as scratch:
        taken = set()
        for number, (name, structure) in enumerate(each, start=1):
            if structure.points_mm and not structure.is_drawn:
                continue
            grid = _mask_grid(structure, case.ct)
            if _NO_FILE_NAME.search(name) or not 0 < len(name) < 100 or name.lower() in taken:
                write_segmentation(scratch / f"structure-{number}.seg.nrrd", [structure], grid)
            else:
                mask = Volume(grid, structure.equal_volume_mask(grid)).cropped(margin=1)
                write_volume(scratch / f"{name}.nrrd", mask)
                taken.add(name.lower())
        for role, volume in (("ct", case.ct), ("dose", case.dose)):
            if volume is not None:
                write_volume(scratch / f"{role}.nrrd", volume)
        text = json.dumps({key: value for key, value in details.items() if value}, indent=2)
        (scratch / DETAILS_FILE).write_text(text, encoding="utf-8")


def _mask_grid(structure: Structure, ct: Volume | None) -> Grid:
    if isinstance(structure.shape, Volume):
        return structure.shape.grid
    lattice = ct.grid if ct else Grid.aligned((1, 1, 1), (0, 0, 0), 1.0)
    voxels = 1000 * structure.volume_cc / lattice.voxel_mm3
    cuts = min(math.ceil((MIN_MASK_VOXELS / voxels) ** (1 / 3)), 10) if voxels else 1
    index = lattice.to_index(box_corners(structure.bounds))
    first, last = np.floor(index.min(axis=0)) - 1, np.ceil(index.max(axis=0)) + 1
    shape = tuple((last - first + 1).astype(int)[::-1].tolist())
    return Grid(shape, lattice.to_world(first), lattice.axes).subdivided(cuts)


def _read_details(path: Path) -> tuple[Case, dict[str, float], dict[str, _Points]]:
    """The case without its images, and its structures' densities and points by name."""
    if not path.is_file():
        return Case("", {}), {}, {}
    require_at_most(path, MAX_DETAILS_MB)
    where = f"{path.parent.name}/{path.name}"
    try:
        details = json.loads(path.read_bytes())
        keys = [key for key, _ in details.items() if key not in REMARK_KEYS and key[:1] != "_"]
        _require_known(keys, DETAILS_KEYS, where, "key")
        for beam in details.get("beams") or ():
            _require_known(beam.keys(), [field.name for field in fields(Beam)], where, "beam key")
        densities = {name: _finite(v) for name, v in (details.get("densities") or {}).items()}
        points = {
            name: tuple(map(_point, places))
            for name, places in (details.get("points_mm") or {}).items()
        }
        doses = {name: float(gy) for name, gy in (details.get("prescription_gy") or {}).items()}
        fractions = None if details.get("fractions") is None else float(details["fractions"])
        beams = tuple(_beam(**beam) for beam in details.get("beams") or ())
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(
            f'{where} is not valid: write it like {{"prescription_gy": {{"PTV": 50}}, '
            '"fractions": 25}.'
        ) from error
    if not all(0 < gy <= MAX_DOSE_GY for gy in doses.values()):
        raise InputError(f"{where} has an impossible prescription: give it in Gy.")
    if fractions is not None and not (fractions.is_integer() and 0 < fractions < 1000):
        raise InputError(f"{where} has {fractions:g} fractions: give a whole number from 1.")
    if min(densities.values(), default=0) < 0:
        raise InputError(f"{where} has a negative density: give it relative to water, not in HU.")
    position = str(details.get("position") or "").strip().upper()
    _require_known(filter(None, [position]), POSITIONS, where, "position")
    case = Case(
        id="",
        structures={},
        prescription_gy=doses,
        fractions=None if fractions is None else int(fractions),
        beams=beams,
        position=position,
        technique=str(details.get("technique") or ""),
        synthetic=details.get("synthetic") is True,
    )
    return case, densities, points


def _require_known(given: Iterable[str], known: Collection[str], where: str, what: str) -> None:
    for word in given:
        if word not in known:
            folded = {choice.casefold(): choice for choice in known}
            nearest = difflib.get_close_matches(word.casefold(), folded, 1, cutoff=0.5)
            fix = f"did you mean {folded[nearest[0]]!r}?" if nearest else f"use {', '.join(known)}."
            raise InputError(f"{where} has an unknown {what}, {word[:60]!r}: {fix}")


def _beam(isocentre_mm: list[float] | None = None, **settings: float | None) -> Beam:
    numbers = {key: _finite(value) for key, value in settings.items() if value is not None}
    return Beam(isocentre_mm=_point(isocentre_mm) if isocentre_mm else None, **numbers)


def _point(coordinates: list[float]) -> tuple[float, float, float]:
    x, y, z = map(_finite, coordinates)
    return x, y, z


def _finite(value: float) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError("not finite")
    return number
