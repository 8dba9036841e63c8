"""Finding the DICOM objects in any tree, from their headers alone."""

import filecmp
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydicom import Dataset, uid

from anatomyrt.errors import InputError
from anatomyrt.io.dicom.files import PIXEL_DATA, code, damaged, parsing, read_until, require_whole
from anatomyrt.io.dicom.headers import DoseHeader, StructureSetHeader, join_dose_planes
from anatomyrt.io.dicom.images.series import Series, Slice, group_series, slices_of
from anatomyrt.io.dicom.plan import Plan
from anatomyrt.io.dicom.registration import REGISTRATION_CLASSES, RegistrationHeader
from anatomyrt.io.dicom.scan.quick_header import HEADER_BYTES, read_quick_header
from anatomyrt.io.dicom.structures.segmentation import SEGMENTATION_CLASSES, SegmentationHeader
from anatomyrt.io.storage.atomic import NOTICE, interrupted
from anatomyrt.progress import Progress, silent

MAX_FILES = 2_000_000  # Stops a scan of a whole disk.
DAMAGED = "damaged"
_COPY = "a copy of another file"
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")  # How DICOM without a preamble starts.
_ROI_CONTOURS = 0x30060039
_RT_KINDS = ("RTSTRUCT", "RTDOSE", "RTPLAN")
_MODALITIES = {
    uid.CTImageStorage: "CT",
    uid.EnhancedCTImageStorage: "CT",
    uid.LegacyConvertedEnhancedCTImageStorage: "CT",
    uid.RTStructureSetStorage: "RTSTRUCT",
    uid.RTDoseStorage: "RTDOSE",
    uid.RTPlanStorage: "RTPLAN",
    uid.RTIonPlanStorage: "RTPLAN",
    **dict.fromkeys(SEGMENTATION_CLASSES, "SEG"),
    **dict.fromkeys(REGISTRATION_CLASSES, "REG"),
}


@dataclass(frozen=True)
class Skipped:
    path: Path
    kind: str
    why: str


@dataclass(frozen=True)
class FileScan:
    series: list[Series] = field(default_factory=list)
    """The CTs."""
    structure_sets: list[StructureSetHeader] = field(default_factory=list)
    """RT Structure Sets and segmentations."""
    plans: list[Plan] = field(default_factory=list)
    doses: list[DoseHeader] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)
    """Files that are not DICOM."""
    copies: dict[Path, Path] = field(default_factory=dict)
    """The file that stands for each repeat of an RT object."""
    other_series: list[Series] = field(default_factory=list)
    """MR and PET, whose slices give the thickness of contours that were drawn on them."""
    registrations: list[RegistrationHeader] = field(default_factory=list)


def located(path: Path) -> Path:
    """The absolute path under which a scan lists it. A link keeps the name that the user gave."""
    return path.parent.resolve() / path.name if path.is_symlink() else path.resolve()


def list_files(paths: Sequence[Path]) -> list[Path]:
    """Every file once, in the order of the paths and then by name, less hidden ones."""
    files: dict[Path, None] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist: check the path.")
        for file in _walk(located(path), frozenset()) if path.is_dir() else [located(path)]:
            files[file] = None
            if len(files) > MAX_FILES:
                raise InputError(f"There are over {MAX_FILES:,} files: choose a smaller folder.")
    return list(files)


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted((e for e in listing if e.name[0] != "."), key=lambda e: e.name)
    except OSError:
        yield folder  # Opening it fails in turn, which puts it in the table of skipped files.
        return
    if any(entry.name == NOTICE for entry in entries):
        yield folder / NOTICE  # In place of files that may not belong together.
        return
    for entry in entries:
        try:
            is_folder, is_file = entry.is_dir(), entry.is_file()
        except OSError:  # A link that cannot be followed is listed as skipped, as above.
            is_folder, is_file = False, True
        if is_folder:
            yield from _walk(folder / entry.name, above | {real})
        elif is_file:
            yield folder / entry.name


def scan(paths: Sequence[Path], progress: Progress = silent) -> FileScan:
    files, scanner = list_files(paths), _Scanner()
    for count, path in enumerate(files):
        if count % 200 == 0:
            progress(count / len(files), f"Scanning file {count + 1:,} of {len(files):,}")
        try:
            with parsing("DICOM file"):
                scanner.add(path)
        except InputError as error:
            scanner.skip(path, DAMAGED, str(error))
    scanner.classify_empty_files()
    return replace(
        scanner.found,
        series=group_series(scanner.slices.values()),
        other_series=group_series(scanner.other_slices.values()),
        doses=join_dose_planes(scanner.found.doses),
    )


def _is_cut_preamble(path: Path, start: bytes) -> bool:
    is_named_so = path.suffix.lower() in (".dcm", ".ima") or not path.suffix[1:].isalpha()
    return is_named_so and len(start) < 132 and not any(start[:128])


class _Scanner:
    def __init__(self) -> None:
        self.found = FileScan()
        self.slices: dict[tuple[object, ...], Slice] = {}
        self.other_slices: dict[tuple[object, ...], Slice] = {}
        self.known_slices: dict[tuple[bytes | None, ...], Slice] = {}
        self.by_uid: dict[str, list[Path]] = {}
        self.empty_files: list[Path] = []

    def skip(self, path: Path, kind: str, why: str) -> None:
        self.found.skipped.append(Skipped(path, kind, why))

    def add(self, path: Path) -> None:
        if path.name == NOTICE:
            raise interrupted("A folder")
        with path.open("rb") as stream:
            start = stream.read(HEADER_BYTES)
            has_preamble = start[128:132] == b"DICM"
            if not has_preamble and start[:2] not in _FIRST_GROUPS:
                if _is_cut_preamble(path, start):
                    self.empty_files.append(path)
                else:
                    self.found.other_files.append(path)
                return
            seen = read_quick_header(start) if has_preamble else None
            if seen and (known := self.known_slices.get(seen.shared)):
                self._add_slices([replace(known, path=path, uid=seen.uid, corner=seen.corner)])
                return
            dataset, reached_bulk = read_until(stream, _ROI_CONTOURS, PIXEL_DATA)
            sop_class = uid.UID(
                code(dataset, "SOPClassUID") or code(dataset.file_meta, "MediaStorageSOPClassUID")
            )
            modality = _MODALITIES.get(sop_class) or code(dataset, "Modality")
            if modality == "RTDOSE" and "StructureSetROISequence" in dataset:
                # Dose points are stored as contours, ahead of the reference to the plan.
                dataset, reached_bulk = read_until(stream, PIXEL_DATA)
        if modality in _RT_KINDS or _MODALITIES.get(sop_class) in ("SEG", "REG"):
            self._add_rt_object(path, dataset, modality, reached_bulk)
        elif modality in ("MR", "PT"):
            self.skip(path, modality, "not a CT: it gives only the slices of contours drawn on it")
            with suppress(InputError), parsing(modality):  # Spectra and captures have no slices.
                self.other_slices |= {
                    (s.patient, s.series, s.layout, s.corner): s for s in slices_of(path, dataset)
                }
        elif modality != "CT":
            if not (modality or sop_class.type):
                raise damaged("DICOM file")
            kind = modality if modality.isalnum() else sop_class.name
            self.skip(path, kind, "not a CT, structure set, plan or dose")
        elif "LOCALIZER" in code(dataset, "ImageType") or sop_class not in (*_MODALITIES, ""):
            self.skip(path, modality, "a scout view, screen capture or raw data")
        else:
            slices = slices_of(path, dataset)
            self._add_slices(slices)
            if seen:
                self.known_slices[seen.shared] = slices[0]

    def classify_empty_files(self) -> None:
        """An interrupted copy leaves an empty file. Among slices, it may have been the last one."""
        folders = {s.path.parent for s in self.slices.values()} if self.empty_files else set()
        for path in self.empty_files:
            if path.parent in folders:
                self.skip(path, DAMAGED, str(damaged("DICOM file")))
            else:
                self.found.other_files.append(path)

    def _add_slices(self, slices: list[Slice]) -> None:
        count = len(self.slices)
        for s in slices:
            self.slices.setdefault((s.patient, s.series, s.uid, s.label, s.corner, s.index), s)
        if len(self.slices) == count:
            self.skip(slices[0].path, "CT", _COPY)

    def _add_rt_object(self, path: Path, dataset: Dataset, modality: str, has_bulk: bool) -> None:
        same_uid = self.by_uid.setdefault(code(dataset, "SOPInstanceUID"), [])
        if original := next((p for p in same_uid if filecmp.cmp(p, path, shallow=False)), None):
            self.found.copies[path] = original
            self.skip(path, modality, _COPY)
            return
        if modality == "RTSTRUCT":
            self.found.structure_sets.append(StructureSetHeader.of(path, dataset))
        elif modality == "RTPLAN":
            require_whole(dataset)
            self.found.plans.append(Plan.of(path, dataset))
        elif modality == "SEG":
            self.found.structure_sets.append(SegmentationHeader.of(path, dataset))
        elif modality == "REG":
            require_whole(dataset)
            self.found.registrations.append(RegistrationHeader.of(path, dataset))
        elif has_bulk or "DVHSequence" in dataset or "RTDoseROISequence" in dataset:
            self.found.doses.append(DoseHeader.of(path, dataset))
        else:
            raise damaged("RT Dose")
        same_uid.append(path)
