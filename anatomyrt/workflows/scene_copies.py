"""What a panel takes from Slicer's scene or DICOM database, as folders that any workflow reads.

The scene says what the images and contours are. DICOM says only whose they are, unless an image
proves to be unchanged: then its original files stand for it, and exports refer to them.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.origin import DicomOrigin
from anatomyrt.hashing import sha256
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.dicom.export import CT_FOLDER, write_case_dicom
from anatomyrt.io.dicom.export.images import write_ct
from anatomyrt.io.dicom.export.study import Study, item, save, uid_from
from anatomyrt.io.dicom.files import code
from anatomyrt.io.dicom.headers import Header, same_patient
from anatomyrt.io.dicom.images.ct import MIN_HU, origin_of, read_ct, series_problem
from anatomyrt.io.dicom.images.series import Series
from anatomyrt.io.dicom.images.stacks import reordered
from anatomyrt.io.dicom.scan import scan
from anatomyrt.io.images import write_volume
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.io.storage.raw import read_raw, read_raw_case
from anatomyrt.progress import Progress, silent, span

SAME_PLACE_MM = 0.05
"""Above the rounding of DICOM's decimal strings across a scan, and far under a voxel."""
ORIGINALS = "Original CT"


@dataclass(frozen=True, repr=False)
class NodeOrigin:
    """What Slicer knows of where a node came from. It identifies a patient: never store it."""

    files: list[Path]
    """Those that the database still has."""
    attributes: dict[str, str]
    """Of the patient and study that it lies under, by DICOM keyword. Used if there is no file."""


@dataclass(frozen=True)
class _Original:
    series: Series
    grid: Grid
    checksum: str


def copy_files(files: dict[str, Path], output: Path, progress: Progress = silent) -> None:
    """By their names in `output`, so that scattered files are one folder."""
    if gone := [file for file in files.values() if not file.is_file()]:
        raise InputError(
            f"{len(gone)} of this patient's {len(files)} files are no longer where the DICOM "
            "database has them: connect that disk, or import them again."
        )
    if all((output / name).is_file() for name in files):
        return
    with claim_folder(output, "copy of DICOM files", ["*/*.dcm"], [*files.values()]).write() as new:
        for count, (name, file) in enumerate(files.items()):
            progress(count / len(files), "Copying the DICOM files")
            (new / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, new / name)


def store_case(
    raw: Path, output: Path, origins: list[NodeOrigin], progress: Progress = silent
) -> None:
    """Turn a raw case into files, each structure in its own form. The CT's origin comes first."""
    progress(0, "Copying the patient from the scene")
    case, header = read_raw_case(raw), _header(origins, raw)
    if header is None:
        is_masks = all(isinstance(each.shape, Volume) for each in case.structures.values())
        (write_case_folder if is_masks else write_case_dicom)(output, case)
        return
    originals = _originals(origins[:1] if case.ct else [], span(progress, 0, 0.5))
    if case.ct and (series := _unchanged(case.ct, originals)):
        copy_files(_named([series]), output, span(progress, 0.5, 0.8))
        case = replace(case, origin=origin_of(series), position=series.first.position)
    else:
        frame, position = _place([case.ct] if case.ct else [], originals, case.id)
        case = replace(case, origin=DicomOrigin(frame, "", header), position=position)
    write_case_dicom(output, case)


def store_volumes(
    raw: Path, output: Path, origins: list[NodeOrigin], progress: Progress = silent
) -> None:
    """Turn a folder of raw volumes into a 4DCT folder. Their names give their phases."""
    files, header = sorted(raw.glob("*.npz")), _header(origins, raw)
    originals = _originals(origins, span(progress, 0, 0.4))
    study, position = None, ""
    if header:
        unchanged = [_unchanged(read_raw(file), originals) for file in files]
        if all(unchanged):
            copy_files(_named([*filter(None, unchanged)]), output, span(progress, 0.4, 1))
            return
        frame, position = _place([read_raw(file) for file in files], originals, output.name)
        study = Study.of(DicomOrigin(frame, "", header))
    patterns = ["*.nrrd", f"{CT_FOLDER}/*/*.dcm"]
    with claim_folder(output, "copy of a 4DCT", patterns, [raw]).write() as scratch:
        for number, file in enumerate(files, start=1):
            progress(0.4 + 0.6 * (number - 1) / len(files), "Copying the volumes from the scene")
            if study:
                # A folder's name that ended in a number would be read as a phase.
                folder = scratch / CT_FOLDER / f"{number}-CT"
                write_ct(folder, read_raw(file), study, position, file.stem, number)
            else:
                write_volume(scratch / f"{file.stem}.nrrd", read_raw(file))


def export_new_images(copy: Path, export: Path, progress: Progress = silent) -> None:
    """An export refers to its CT. One that was made from the scene exists nowhere else."""
    files = sorted((copy / CT_FOLDER).rglob("*.dcm"))
    copy_files({f"{file.parent.name}/{file.name}": file for file in files}, export, progress)


def _header(origins: Sequence[NodeOrigin], scratch: Path) -> Path | None:
    """A file of the patient and study, with no reference to images that may have changed."""
    known = [_attributes(origin) for origin in origins if origin.files or origin.attributes]
    if not known:
        return None
    if not same_patient(Header(scratch, "", "", code(each, "PatientID")) for each in known):
        raise InputError("These nodes were loaded from different patients: choose one patient's.")
    header = known[0]
    header.SpecificCharacterSet = "ISO_IR 192"
    header.SOPClassUID, header.SOPInstanceUID = uid.RawDataStorage, uid_from("header")
    save(scratch / "header.dcm", header)
    return scratch / "header.dcm"


def _attributes(origin: NodeOrigin) -> Dataset:
    if origin.files:
        return Study.of(DicomOrigin("", "", origin.files[0])).attributes
    return item(**origin.attributes)


def _originals(origins: Sequence[NodeOrigin], progress: Progress) -> list[_Original]:
    files = [file for origin in origins for file in origin.files]
    found = [series for series in scan(files).series if not series_problem(series)]
    originals = []
    for count, series in enumerate(found):
        progress(count / len(found), "Comparing the scene with its DICOM files")
        ct = read_ct(series)
        originals.append(_Original(series, ct.grid, _checksum(ct)))
    return originals


def _checksum(volume: Volume) -> str:
    """Of the voxels, whatever their order and type, and the padding outside the field of view."""
    values = np.maximum(reordered(volume).values.astype(np.float32), MIN_HU)
    return sha256(values + 0)  # Adding zero turns -0.0 into 0.0.


def _lies_on(volume: Volume, original: _Original) -> bool:
    grid, other = reordered(volume).grid, original.grid
    corners = np.vstack([np.zeros(3), np.diag(grid.shape[::-1])])
    apart = np.abs(grid.to_world(corners) - other.to_world(corners)).max()
    return bool(grid.shape == other.shape and apart < SAME_PLACE_MM)


def _unchanged(volume: Volume, originals: Sequence[_Original]) -> Series | None:
    own = _checksum(volume)
    return next((o.series for o in originals if o.checksum == own and _lies_on(volume, o)), None)


def _place(volumes: Sequence[Volume], originals: Sequence[_Original], name: str) -> tuple[str, str]:
    """The frame of reference, which is new unless no image has moved, and the patient position."""
    under = [next((o for o in originals if _lies_on(v, o)), None) for v in volumes]
    frames = {original and original.series.first.frame for original in under}
    position = originals[0].series.first.position if originals else ""
    frame = frames.pop() if len(frames) == 1 else None
    return frame or uid_from("frame", name), position


def _named(series: Sequence[Series]) -> dict[str, Path]:
    files = dict.fromkeys(file for each in series for file in each.files)
    return {f"{ORIGINALS}/{number:05}.dcm": file for number, file in enumerate(files, start=1)}
