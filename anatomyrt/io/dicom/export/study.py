"""What every written object shares: patient, study, frame of reference and UIDs."""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from pydicom import DataElement, Dataset, FileMetaDataset, uid
from pydicom.valuerep import format_number_as_ds

from anatomyrt import __version__
from anatomyrt.arrays import Array
from anatomyrt.geometry.origin import DicomOrigin
from anatomyrt.hashing import sha256
from anatomyrt.io.dicom.files import code, items, parsing, read_dataset
from anatomyrt.io.dicom.images.series import Series, group_series, slices_of

RESEARCH_USE = "Research use only"
MAX_DESCRIPTION_BYTES = 1024  # A Short Text, in PS3.5.
_INHERITED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    *("ReferringPhysicianName", "PositionReferenceIndicator"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Where new objects belong."""

    attributes: Dataset
    series: Series | None = None
    """The CT that they refer to."""
    image_class: str = uid.CTImageStorage
    frame_references: tuple[Dataset, ...] = ()
    """An original structure set's references to a CT that is not at hand."""
    kvp: str = ""
    """Of that CT. A planning system picks its density table by it."""

    @classmethod
    def new(cls, name: str, *content: object) -> "Study":
        """For data that came without DICOM. The same name and content give the same UIDs."""
        attributes = item(**dict.fromkeys(_INHERITED, ""))
        attributes.PatientName = attributes.PatientID = short_text(name)
        attributes.StudyID = "1"
        attributes.StudyInstanceUID = uid_from("study", name, *content)
        attributes.FrameOfReferenceUID = uid_from("frame", name, *content)
        return cls(attributes)

    @classmethod
    def of(cls, origin: DicomOrigin) -> "Study":
        """The patient, study and images that a case was read from."""
        with parsing("original DICOM file"):
            header = read_dataset(origin.header_file, pixels=False)
            attributes = item(**{keyword: str(header.get(keyword) or "") for keyword in _INHERITED})
            attributes.StudyInstanceUID = header.get("StudyInstanceUID") or uid.generate_uid()
            attributes.FrameOfReferenceUID = origin.frame_of_reference or uid.generate_uid()
            slices = [
                member
                for file in origin.image_files
                for member in slices_of(file, read_dataset(file, pixels=False))
                if not origin.frames or member.index in origin.frames
            ]
            if slices:
                series, kvp = group_series(slices)[0], str(header.get("KVP") or "")
                return cls(attributes, series, code(header, "SOPClassUID"), kvp=kvp)
            frames = items(header, "ReferencedFrameOfReferenceSequence")
            own = [f for f in frames if code(f, "FrameOfReferenceUID") == origin.frame_of_reference]
        return cls(attributes, frame_references=tuple(own))

    @property
    def frame(self) -> str:
        return str(self.attributes.FrameOfReferenceUID)

    def dataset(self, sop_class: str, modality: str, *content: object) -> Dataset:
        """A new object, in a series of its own, whose UIDs follow from its content."""
        dataset = copy.deepcopy(self.attributes)
        dataset.SpecificCharacterSet = "ISO_IR 192"
        dataset.SOPClassUID = sop_class
        dataset.SOPInstanceUID = uid_from(self.frame, sop_class, *content)
        dataset.SeriesInstanceUID = uid_from("series", dataset.SOPInstanceUID)
        dataset.Modality = modality
        dataset.SeriesNumber = dataset.InstanceNumber = 1
        dataset.SeriesDescription = RESEARCH_USE
        dataset.OperatorsName = ""
        dataset.Manufacturer = "AnatomyRT"
        dataset.SoftwareVersions = __version__
        return dataset


def uid_from(*content: object) -> uid.UID:
    digest = sha256(*(part if isinstance(part, np.ndarray) else repr(part) for part in content))
    return uid.UID(f"2.25.{int(digest[:32], 16)}")


def item(**attributes: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def reference(sop_class: str, instance: str) -> Dataset:
    return item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=instance)


def short_text(text: str, limit: int = 64) -> str:
    """Text that fits one DICOM string of `limit` bytes."""
    plain = "".join(c if c.isprintable() and c != "\\" else "_" for c in text)
    return plain.encode()[:limit].decode(errors="ignore")


def decimals(values: ArrayLike) -> list[str]:
    """Decimal strings, each within DICOM's 16 characters."""
    return [format_number_as_ds(round(value, 12) + 0.0) for value in np.ravel(values).tolist()]


def coordinates_element(keyword: str, points: Array) -> DataElement:
    """Many coordinates, encoded at once. The VR is a stand-in: implicit VR files record none."""
    text = "\\".join(map(repr, (points.round(4) + 0.0).ravel().tolist()))
    return DataElement(keyword, "OB", (text + " " * (len(text) % 2)).encode())


def save(path: Path, dataset: Dataset) -> None:
    """Into an output's scratch folder. Only implicit VR holds decimal strings of over 64 kB."""
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
