"""Reading the user's contours, and putting them on the phases of a 4DCT."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.contours import Contours
from anatomyrt.geometry.origin import DicomOrigin
from anatomyrt.geometry.structure import Structure
from anatomyrt.hashing import sha256
from anatomyrt.io.cases.loose_files import file_role
from anatomyrt.io.dicom.case import read_structures_on, type_notes
from anatomyrt.io.dicom.headers import StructureSetHeader, same_patient
from anatomyrt.io.dicom.images.phase_labels import NOT_A_PHASE, not_a_phase
from anatomyrt.io.dicom.images.series import Series
from anatomyrt.io.dicom.linking import series_drawn_on
from anatomyrt.io.dicom.patient import patient_of
from anatomyrt.io.dicom.scan import DAMAGED, located, scan
from anatomyrt.io.fourdct.contour_phase import (
    DRAW_ON_A_PHASE,
    OTHER_IMAGE,
    SEVERAL_PHASES,
    DrawnStructure,
    PathSuffix,
    PhaseEvidence,
    Placement,
)
from anatomyrt.io.fourdct.image_fit import within_one_breath
from anatomyrt.io.fourdct.names import number_in_path
from anatomyrt.io.fourdct.table import PhaseTable
from anatomyrt.io.images import image_stem, read_structures, require_placed_alike
from anatomyrt.motion.targets import alike_in_volume, is_target

_SUFFIX_WORD = r"(?:\d{1,3}(?:\.\d+)?%?!?|names!?|same-patient)"
_PATH_SUFFIX = re.compile(rf"(?P<name>.*)@(?P<suffix>{_SUFFIX_WORD}(?:\+{_SUFFIX_WORD})*)")


@dataclass(frozen=True)
class PhaseStructures:
    by_phase: dict[float, dict[str, Structure]] = field(default_factory=dict)
    on_average: dict[str, Structure] = field(default_factory=dict)
    sets: list[str] = field(default_factory=list)
    """Describes each set of which something is on a phase."""
    notes: list[str] = field(default_factory=list)
    confirmed: set[tuple[float, str]] = field(default_factory=set)
    """The phase and name of each contour that the user confirmed."""


def structure_path(path: Path | str) -> Path:
    """The file or folder itself, without what the user wrote after an @."""
    path = Path(path)
    stated = None if path.exists() else _PATH_SUFFIX.fullmatch(path.name)
    return path.parent / stated["name"] if stated else path


def assign_structures(table: PhaseTable, paths: Sequence[Path | str]) -> PhaseStructures:
    """With no paths, the 4DCT's own structure sets."""
    reader = _Reader(table)
    drawn = [one for path in paths for one in reader.read_path(Path(path))]
    if not paths:
        frames = {series.first.frame for series in reader.phases}
        for header in table.scan.structure_sets:
            if header.frame in frames:
                own = list(reader.read_set(header, PathSuffix(), header.path.parent))
                drawn += [] if _is_itv_export(own) else own
    if unread := [d for d in drawn if d.structure.problem and d.may_be_tumour]:
        raise InputError(f"{unread[0].name} cannot be read. {unread[0].structure.problem}")
    empty = ", ".join(dict.fromkeys(d.name for d in drawn if not d.structure.volume_cc))
    drawn = [one for one in drawn if one.structure.volume_cc]
    if paths and not drawn:
        raise InputError(f"{empty} is empty: give a structure with a volume.")
    found = PhaseStructures(notes=reader.notes)
    evidence = PhaseEvidence(table, drawn)
    placed = [(one, evidence.place(one)) for one in drawn]
    _put_on_phases(placed, found, chosen=bool(paths))
    _require_one_lesion_to_a_name(found)
    _note_unplaced(placed, found, chosen=bool(paths))
    if empty:
        found.notes.append(f"Without volume, and left out: {empty}.")
    return found


class _Reader:
    def __init__(self, table: PhaseTable) -> None:
        self.table = table
        self.phases = {r.image: r.percent for r in table.phases if isinstance(r.image, Series)}
        self.percents = [row.percent for row in table.phases]
        self.by_number = {percent: percent for percent in self.percents} | table.percent_by_count
        self.notes: list[str] = []

    def read_path(self, given: Path) -> list[DrawnStructure]:
        path = structure_path(given)
        suffix = self._suffix(given.name.rpartition("@")[2]) if path != given else PathSuffix()
        scanned = scan([path])
        if damage := [s.why for s in scanned.skipped if s.kind == DAMAGED]:
            raise InputError(damage[0])
        root = located(path).parent
        drawn = [d for h in scanned.structure_sets for d in self.read_set(h, suffix, root)]
        files = [
            file
            for file in filter(image_stem, scanned.other_files)
            if path.is_file() or (".seq." not in file.name and file_role(file) == "structures")
        ]
        require_placed_alike([*files, *filter(None, (row.file for row in self.table.phases))])
        contents = {file: read_structures(file).values() for file in files}
        source = _describe_files(files)
        for file, found in contents.items():
            # A mask's own name is its structure's, and is read for a phase with the others.
            place = file if file.name.lower().endswith(".seg.nrrd") else file.parent
            percent = self.by_number.get(number_in_path(place, root))
            what = not_a_phase(place.name) if percent is None and place != root else None
            drawn += [DrawnStructure(s, source, suffix, percent, what or "") for s in found]
        if not drawn:
            raise InputError(
                "A structures path holds no structures: give an RT Structure Set, a DICOM SEG, a "
                ".seg.nrrd, a mask, or a folder of them."
            )
        return drawn

    def _suffix(self, text: str) -> PathSuffix:
        words = set(text.split("+"))
        stated = [float(word.rstrip("%!")) for word in words if word[0].isdigit()]
        percent = stated[0] if stated else None
        if len(stated) > 1 or percent not in (None, *self.percents):
            listed = ", ".join(f"{percent:g}" for percent in self.percents)
            raise InputError(f"The 4DCT has no phase {text}: choose from {listed}.")
        return PathSuffix(percent, "!" in text, "names" in text, "same-patient" in words)

    def read_set(
        self, header: StructureSetHeader, suffix: PathSuffix, root: Path
    ) -> Iterator[DrawnStructure]:
        self._require_this_scan(header, suffix)
        series = self.table.scan.series
        refers = bool(self.phases and (header.images or any(header.series)))
        listed = series_drawn_on(header, series) if refers else []
        # Where it lists several phases, they share their planes.
        found = read_structures_on(header, next(iter(listed), None), self.table.scan.other_series)
        self.notes += [*found.notes, *type_notes(found.structures)]
        source = _describe_set(header)
        for name, structure in found.structures.items():
            own = set(found.images.get(name, ())) if self.phases else set()
            frames = found.image_frames.get(name, ())
            on = [s for s in series if _holds(s, own, frames)] or listed
            percent, elsewhere = self._phase_of(on) if refers or own else (None, "")
            if elsewhere == SEVERAL_PHASES and (not own or _is_one_file(on)):
                elsewhere = ""  # It refers to the 4DCT as a whole, which says nothing.
            if elsewhere == SEVERAL_PHASES and all(s in self.phases for s in on):
                parts = _split_by_image(structure, found.polygon_images[name], on)
                yield from (DrawnStructure(parts[s], source, suffix, self.phases[s]) for s in parts)
                if parts:
                    continue
            if percent is None and elsewhere in ("", OTHER_IMAGE):
                elsewhere = not_a_phase(header.label) or elsewhere  # Often the image's own name.
            explicit = percent is not None or bool(elsewhere)
            filed = self.by_number.get(number_in_path(header.path, root, explicit))
            if None not in (percent, filed) and filed != percent and suffix.percent is None:
                self._require_folder_agrees(header, on, root)
            percent = percent if explicit else filed
            yield DrawnStructure(structure, source, suffix, percent, elsewhere)

    def _require_this_scan(self, header: StructureSetHeader, suffix: PathSuffix) -> None:
        if self.phases and header.frame not in {s.first.frame for s in self.phases}:
            raise InputError(
                "The structure set and the 4DCT are in different frames of reference: give "
                "contours that were drawn on this 4DCT."
            )
        if same_patient([header, *(series.first for series in self.phases)]):
            return
        if not suffix.same_patient:
            raise InputError(
                "The structure set's patient id differs from the 4DCT's",
                Hint("give this patient's own contours", "structures"),
                Hint("say that both ids are hers", "structures", "PATH@same-patient"),
            )
        self.notes.append("The structure set's patient id differs, but you said it is hers.")

    def _require_folder_agrees(
        self, header: StructureSetHeader, on: list[Series], root: Path
    ) -> None:
        """One set may hold several phases, and a folder may be named as the scanner labelled it."""
        number = number_in_path(header.path, root, explicit=True)
        rows = [row for row in self.table.phases if row.image in on]
        if len(set(header.series)) == 1 and rows and number != rows[0].labelled:
            raise InputError(
                f"A structure set is filed under phase {number:g}, but refers to the images of "
                f"phase {rows[0].percent:g}%",
                Hint("say which it was drawn on", "structures", f"PATH@{rows[0].percent:g}"),
            )

    def _phase_of(self, on: list[Series]) -> tuple[float | None, str]:
        """The phase of these images, or else what they are."""
        if len(on) > 1 and any(series in self.phases for series in on):
            return None, SEVERAL_PHASES
        if on and on[0] in self.phases:
            return self.phases[on[0]], ""
        if on and on[0].first.label.percent == 100 and 0 in self.percents:
            return 0.0, ""
        why = on[0].first.label.why if on else ""
        return None, why if why in NOT_A_PHASE else OTHER_IMAGE


def _is_itv_export(drawn: Sequence[DrawnStructure]) -> bool:
    """Whether the set holds only what `motion itv` writes, which is a result and no input."""
    names = {one.name for one in drawn}
    targets = [name.removeprefix("MidP_") for name in names if name.startswith("MidP_")]
    return names == {f"{prefix}_{name}" for name in targets for prefix in ("ITV", "MidP")}


def _split_by_image(
    structure: Structure, polygon_images: list[tuple[str, ...]], on: list[Series]
) -> dict[Series, Structure]:
    """One ROI's outline on each phase. Empty if it may be one outline with mixed references."""
    shape = structure.shape
    if not isinstance(shape, Contours):
        return {}
    polygons = defaultdict(list)
    for polygon, images in zip(shape.polygons, polygon_images, strict=False):
        holders = [series for series in on if _holds(series, set(images), ())]
        if len(holders) != 1:
            return {}
        polygons[holders[0]].append(polygon)
    parts = {
        series: replace(structure, shape=replace(shape, polygons=tuple(outline)))
        for series, outline in polygons.items()
    }
    planes = [{round(p[0, 2], 1) for p in outline} for outline in polygons.values()]
    share_a_plane = sum(map(len, planes)) > len(set().union(*planes))
    return parts if share_a_plane and alike_in_volume([p.volume_cc for p in parts.values()]) else {}


def _require_one_lesion_to_a_name(found: PhaseStructures) -> None:
    tumours = defaultdict(list)
    for structures in found.by_phase.values():
        for name, structure in structures.items():
            if is_target(name, structure.kind):
                tumours[name].append(structure)
    for name, shapes in tumours.items():
        if not within_one_breath(shapes):
            raise InputError(
                f"The contours of {name} lie further apart than breathing moves a tumour: if "
                "they are different lesions, give each a name of its own."
            )


def _holds(series: Series, images: set[str], frames: Sequence[int]) -> bool:
    """Frames count from 1, and tell phases apart only where one file holds them all."""
    own = [s for s in series.slices if s.uid in images]
    if frames and _is_one_file([series]):
        return any(s.index + 1 in frames for s in own)
    return bool(own)


def _is_one_file(series: list[Series]) -> bool:
    return len({s.slices[end].uid for s in series for end in (0, -1)}) == 1


def _describe_set(header: StructureSetHeader) -> str:
    """By its label, unless that holds a part of the patient's name or id."""
    name, patient_id = patient_of(DicomOrigin(header.frame, header.patient_key, header.path))
    private = re.findall(r"[^\W\d_]{2,}|\d{3,}", f"{name} {patient_id}".casefold())
    hidden = not header.label or any(word in header.label.casefold() for word in private)
    label = "" if hidden else f' "{header.label}"'
    return f"Structure set{label} (UID ending in {header.uid[-8:]})"


def _describe_files(files: Sequence[Path]) -> str:
    """By content, because a file's name may be the patient's."""
    digest = sha256(*(file.read_bytes() for file in files))
    return f"{len(files)} mask file(s) (SHA-256 {digest[:8]})"


def _put_on_phases(
    placed: list[tuple[DrawnStructure, Placement]], found: PhaseStructures, chosen: bool
) -> None:
    """`chosen` says that the user named the files, so that none may be passed over."""
    same_name: dict[tuple[float, str], list[DrawnStructure]] = defaultdict(list)
    for one, place in placed:
        if place.percent is not None:
            repeats = one.name != one.structure.name and (place.percent, place.name) in same_name
            same_name[place.percent, one.structure.name if repeats else place.name].append(one)
            if place.note:
                found.notes.append(place.note)
    for (percent, name), (first, *others) in same_name.items():
        twice = f"{name} is given twice on phase {percent:g}%"
        if all(_is_copy(first.structure, other.structure) for other in others):
            found.by_phase.setdefault(percent, {})[name] = replace(first.structure, name=name)
            if first.suffix.confirmed:
                found.confirmed.add((percent, name))
            found.sets.extend({first.source} - {*found.sets})
        elif chosen:
            raise InputError(f"{twice}: leave one out.")
        elif first.may_be_tumour:
            raise InputError(twice, Hint("name the structure set to use", "structures"))
        else:
            found.notes.append(f"{twice}, so it is left out: name the one structure set to use.")


def _is_copy(one: Structure, other: Structure) -> bool:
    if one.volume_cc != other.volume_cc:
        return False
    return np.array_equal(one.sample(100)[0], other.sample(100)[0])


def _note_unplaced(
    placed: list[tuple[DrawnStructure, Placement]], found: PhaseStructures, chosen: bool
) -> None:
    rest = [(one, place) for one, place in placed if place.percent is None]
    used = {name for structures in found.by_phase.values() for name in structures}
    by_image: dict[str, list[str]] = defaultdict(list)
    for one, place in sorted(rest, key=lambda pair: not pair[0].may_be_tumour):
        lost_tumour = one.may_be_tumour and place.name not in used
        unknown = place.elsewhere in ("", SEVERAL_PHASES)
        if (chosen and not used) or (lost_tumour and unknown):
            raise _on_no_phase(one, place)
        if place.elsewhere in NOT_A_PHASE:
            found.on_average[one.name] = one.structure
        by_image[place.elsewhere].append(one.name)
    for image, names in by_image.items():
        where = f"Drawn on {image}" if image else "On none of the phases"
        found.notes.append(f"{where}, and left out: {', '.join(dict.fromkeys(names))}.")


def _on_no_phase(drawn: DrawnStructure, place: Placement) -> InputError:
    if place.elsewhere:
        return InputError(
            f"{drawn.name} was drawn on {place.elsewhere}, so it cannot be followed through the "
            f"breath: {DRAW_ON_A_PHASE}."
        )
    if drawn.number and drawn.number.is_explicit:
        return InputError(
            f"{drawn.name} is named for phase {drawn.number.value:g}, which the 4DCT lacks: give "
            "that phase's images too, or a contour that was drawn on another."
        )
    fix = "name it like Tumor_c50 or, unless it is on the average, say which"
    return InputError(
        f"Nothing says which phase {drawn.name} was drawn on", Hint(fix, "structures", "PATH@50")
    )
