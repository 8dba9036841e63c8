"""Writing CT series and RT Dose."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.io.dicom.export.study import Study, decimals, reference, save, short_text, uid_from
from anatomyrt.io.dicom.images.series import group_series, slices_of
from anatomyrt.io.dicom.images.stacks import reordered

ORIENTATIONS = {
    "HFS": ((1, 0, 0), (0, 1, 0)),
    "HFP": ((-1, 0, 0), (0, -1, 0)),
    "FFS": ((-1, 0, 0), (0, 1, 0)),
    "FFP": ((1, 0, 0), (0, -1, 0)),
    "HFDL": ((0, -1, 0), (1, 0, 0)),
    "HFDR": ((0, 1, 0), (-1, 0, 0)),
    "FFDL": ((0, 1, 0), (1, 0, 0)),
    "FFDR": ((0, -1, 0), (-1, 0, 0)),
}
"""For each patient position, the directions of an image's rows and columns."""
_DOSE_LEVELS = 65535  # Steps of about 1 mGy. Not every reader or validator takes 32 bits.


def write_ct(
    folder: Path,
    ct: Volume,
    study: Study,
    position: str = "",
    description: str = "",
    series_number: int = 1,
) -> Study:
    """One file for each slice. Returns the study with this CT as the one to refer to."""
    ct = _as_planes(ct, position, outside=-1000, sheared=True)
    values = np.rint(ct.values.clip(-32768, 32767)).astype("<i2")
    corners = ct.grid.to_world(np.arange(len(values))[:, None] * (0, 0, 1))
    dataset = study.dataset(uid.CTImageStorage, "CT", values, corners, ct.grid.axes, description)
    _describe_planes(dataset, ct.grid, signed=True)
    dataset.SeriesNumber = series_number
    dataset.SeriesDescription = short_text(description) or dataset.SeriesDescription
    dataset.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    dataset.PatientPosition = position if position in ORIENTATIONS else ""
    dataset.Laterality = dataset.AcquisitionNumber = None
    dataset.KVP = study.kvp or None
    dataset.RescaleIntercept, dataset.RescaleSlope, dataset.RescaleType = 0, 1, "HU"
    slices = []
    for number, (plane, corner) in enumerate(zip(values, corners, strict=True), start=1):
        dataset.SOPInstanceUID = uid_from(dataset.SeriesInstanceUID, number)
        dataset.InstanceNumber = number
        dataset.ImagePositionPatient = decimals(corner)
        dataset.PixelData = plane.tobytes()
        path = folder / f"CT{number:04}.dcm"
        save(path, dataset)
        slices += slices_of(path, dataset)
    return replace(study, series=group_series(slices)[0], image_class=uid.CTImageStorage)


def write_rtdose(
    path: Path, dose: Volume, study: Study, plan_uid: str, position: str = "", comment: str = ""
) -> None:
    """A whole plan's physical dose, in Gy. A `comment` also describes its series."""
    dose = _as_planes(dose, position, outside=0, sheared=False)
    highest = float(dose.values.max())
    if not np.isfinite(highest) or dose.values.min() < -0.01 * highest:
        raise InputError("The dose has negative or missing values, which RT Dose cannot hold.")
    scaling = f"{max(highest, 1e-3) * 1.0001 / _DOSE_LEVELS:.8e}"
    stored = np.rint(dose.values.clip(0).astype(float) / float(scaling)).astype("<u2")
    grid = dose.grid
    content = stored, scaling, grid.origin, grid.axes, plan_uid
    dataset = study.dataset(uid.RTDoseStorage, "RTDOSE", *content)
    _describe_planes(dataset, grid, signed=False)
    dataset.ImagePositionPatient = decimals(grid.origin)
    dataset.NumberOfFrames = len(stored)
    dataset.FrameIncrementPointer = 0x3004000C
    dataset.GridFrameOffsetVector = decimals(np.arange(len(stored)) * grid.spacing[2])
    dataset.DoseUnits, dataset.DoseType, dataset.DoseSummationType = "GY", "PHYSICAL", "PLAN"
    dataset.DoseGridScaling = scaling
    if comment:
        dataset.DoseComment = dataset.SeriesDescription = short_text(comment)
    dataset.ReferencedRTPlanSequence = [reference(uid.RTPlanStorage, plan_uid)]
    dataset.PixelData = stored.tobytes()
    save(path, dataset)


def _as_planes(volume: Volume, position: str, outside: float, sheared: bool) -> Volume:
    """Laid out as a scanner would for this position. Only a CT's slices may be sheared."""
    across, down = ORIENTATIONS.get(position, ORIENTATIONS["HFS"])
    directions = np.array([across, down, np.cross(across, down)])
    volume = reordered(volume, directions)
    unit = volume.grid.axes / volume.grid.spacing
    skew = np.abs(unit.T @ unit - np.eye(3))
    if (skew[0, 1] if sheared else skew.max()) < 1e-4:
        return volume
    upright = Grid.covering(*volume.grid.bounds, volume.grid.spacing.min())
    return reordered(volume.resampled(upright, outside), directions)


def _describe_planes(dataset: Dataset, grid: Grid, signed: bool) -> None:
    dataset.ImageOrientationPatient = decimals((grid.axes / grid.spacing).T[:2])
    dataset.PixelSpacing = decimals(grid.spacing[1::-1])
    dataset.SliceThickness = decimals(grid.voxel_mm3 / grid.spacing[:2].prod())[0]
    dataset.Rows, dataset.Columns = grid.shape[1:]
    dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    dataset.BitsAllocated = dataset.BitsStored = 16
    dataset.HighBit, dataset.PixelRepresentation = 15, int(signed)
