"""What a scan keeps of each DICOM file: enough to link it, without pixels or contours."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from pydicom import Dataset

from anatomyrt.io.dicom.files import code, integers, items, numbers, referenced_uids, text
from anatomyrt.io.grouping import grouped
from anatomyrt.planning.case import PREDICTION_LABEL
from anatomyrt.synthetic import PHANTOM_LABEL

_PLACEHOLDER_IDS = {"", "0", "anon", "anonymous", "anonymized", "anonymised", "none", "unknown"}


@dataclass(frozen=True, eq=False, repr=False)
class Header:
    path: Path
    uid: str
    frame: str
    """The frame of reference; empty where the file states none."""
    patient: str
    """The patient id."""

    @property
    def patient_key(self) -> str:
        """An id that anonymisers give to everyone identifies nobody."""
        if self.patient.casefold() in _PLACEHOLDER_IDS:
            return self.frame or self.uid
        return self.patient


def same_patient(headers: Iterable[Header]) -> bool:
    """Whether no two patient ids conflict. A blank or placeholder id conflicts with none."""
    return len({header.patient.casefold() for header in headers} - _PLACEHOLDER_IDS) < 2


def identity(path: Path, dataset: Dataset, frame: str = "") -> tuple[Path, str, str, str]:
    """The fields of `Header`."""
    frame = frame or code(dataset, "FrameOfReferenceUID")
    return path, code(dataset, "SOPInstanceUID"), frame, code(dataset, "PatientID")


@dataclass(frozen=True, repr=False)
class ListedSeries:
    """An image series that a structure set refers to."""

    frame: str
    uid: str
    images: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class StructureSetHeader(Header):
    label: str
    listed: tuple[ListedSeries, ...]
    """In every frame of reference."""
    other_frames: tuple[str, ...] = ()
    """Those of any ROIs outside `frame`, which is that of most."""
    synthetic: bool = False

    @classmethod
    def of(cls, path: Path, dataset: Dataset) -> "StructureSetHeader":
        rois = items(dataset, "StructureSetROISequence")
        frames = items(dataset, "ReferencedFrameOfReferenceSequence")
        of_rois = list(filter(None, (code(roi, "ReferencedFrameOfReferenceUID") for roi in rois)))
        uids = list(filter(None, of_rois + [code(f, "FrameOfReferenceUID") for f in frames]))
        frame = max(uids, key=uids.count, default="")
        listed = tuple(
            ListedSeries(
                code(reference, "FrameOfReferenceUID") if len(frames) > 1 else frame,
                code(item, "SeriesInstanceUID"),
                referenced_uids(item, "ContourImageSequence"),
            )
            for reference in frames
            for item in items(reference, "RTReferencedStudySequence", "RTReferencedSeriesSequence")
        )
        return cls(
            *identity(path, dataset, frame),
            label=text(dataset, "StructureSetLabel"),
            other_frames=tuple(other for other in dict.fromkeys(of_rois) if other != frame),
            listed=listed,
            synthetic=code(dataset, "StructureSetDescription").startswith(PHANTOM_LABEL),
        )

    @property
    def frames(self) -> tuple[str, ...]:
        return (self.frame, *self.other_frames)

    @property
    def series(self) -> tuple[str, ...]:
        """The UIDs of the series that it was drawn on in `frame`."""
        return tuple(series.uid for series in self.listed if series.frame == self.frame)

    @property
    def images(self) -> tuple[str, ...]:
        """The UIDs of those series' images."""
        return tuple(image for s in self.listed if s.frame == self.frame for image in s.images)

    def in_frame(self, frame: str) -> "StructureSetHeader":
        """With another of its frames as the main one."""
        if frame not in self.other_frames:
            return self
        return replace(self, frame=frame, other_frames=tuple(f for f in self.frames if f != frame))


@dataclass(frozen=True, eq=False, repr=False)
class DoseHeader(Header):
    summation: str
    dose_type: str
    plans: tuple[str, ...]
    structure_sets: tuple[str, ...]
    groups: tuple[int, ...]
    beams: tuple[int, ...]
    """The numbers of the fraction groups, and of the beams, that it is limited to."""
    has_grid: bool
    has_dvh: bool
    series: str
    paths: tuple[Path, ...]
    """Its file, or one for each plane."""
    layout: tuple[float, ...]
    corner: tuple[float, ...]
    """The plane's size, spacing and orientation, and its position, if the file holds only one."""
    is_predicted: bool = False

    @classmethod
    def of(cls, path: Path, dataset: Dataset) -> "DoseHeader":
        chain = "ReferencedRTPlanSequence", "ReferencedFractionGroupSequence"
        groups = items(dataset, *chain)
        beams = items(dataset, *chain, "ReferencedBeamSequence")
        has_grid = bool(dataset.get("Rows"))
        is_plane = has_grid and code(dataset, "NumberOfFrames") in ("", "1")
        spacing = (*numbers(dataset, "PixelSpacing"), *numbers(dataset, "ImageOrientationPatient"))
        return cls(
            *identity(path, dataset),
            summation=code(dataset, "DoseSummationType").upper(),
            dose_type=code(dataset, "DoseType").upper(),
            plans=referenced_uids(dataset, chain[0]),
            structure_sets=referenced_uids(dataset, "ReferencedStructureSetSequence"),
            groups=integers(groups, "ReferencedFractionGroupNumber"),
            beams=integers(beams, "ReferencedBeamNumber"),
            has_grid=has_grid,
            has_dvh="DVHSequence" in dataset,
            series=code(dataset, "SeriesInstanceUID"),
            paths=(path,),
            layout=(dataset.Rows, dataset.Columns, *spacing) if is_plane else (),
            corner=tuple(numbers(dataset, "ImagePositionPatient")) if is_plane else (),
            is_predicted=code(dataset, "DoseComment").startswith(PREDICTION_LABEL),
        )


def join_dose_planes(doses: Iterable[DoseHeader]) -> list[DoseHeader]:
    """Files that each hold one plane of the same dose become one header."""

    def what(d: DoseHeader) -> tuple[object, ...]:
        part = d.plans, d.groups, d.beams, d.summation
        return d.patient, d.frame, part, d.dose_type, d.layout or d.path

    stacks: list[list[DoseHeader]] = []
    for planes in grouped(doses, what).values():
        repeats = len({plane.corner for plane in planes}) < len(planes)
        stacks += grouped(planes, lambda plane: plane.series).values() if repeats else [planes]
    return [
        replace(min(stack, key=lambda d: d.corner), paths=tuple(d.path for d in stack))
        for stack in stacks
    ]
