"""Which phase each contour is on: what the user says, then its images, then its name."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.dicom.images.phase_labels import not_a_phase
from anatomyrt.io.fourdct.image_fit import within_one_breath
from anatomyrt.io.fourdct.names import NameNumber, breath_in_name, number_in_name
from anatomyrt.io.fourdct.table import PhaseTable
from anatomyrt.motion.targets import alike_in_volume, is_target
from anatomyrt.planning.names import without_repeat

OTHER_IMAGE = "an image that is not one of the phases"
SEVERAL_PHASES = "the images of several phases"
DRAW_ON_A_PHASE = "draw the tumour on one phase, and give that contour"


@dataclass(frozen=True)
class PathSuffix:
    """What the user wrote after the @ of a path."""

    percent: float | None = None
    confirmed: bool = False
    """Whether the phase holds, even where the contours fit it badly or refer to no phase."""
    names: bool = False
    """Whether the numbers in the names are phases, whatever the images."""
    same_patient: bool = False


@dataclass(frozen=True, eq=False)
class DrawnStructure:
    structure: Structure
    source: str
    """Describes the set that it came in."""
    suffix: PathSuffix
    percent: float | None = None
    """The phase of the images that it refers to, or else of its file's name."""
    elsewhere: str = ""
    """What it refers to, where that is no phase."""

    @cached_property
    def name(self) -> str:
        """Less the mark of a repeated name, because each phase may have its own GTV."""
        return without_repeat(self.structure.name)

    @cached_property
    def number(self) -> NameNumber | None:
        return number_in_name(self.name)

    @property
    def file_percent(self) -> float | None:
        return self.percent if self.suffix.percent is None else self.suffix.percent

    @property
    def may_be_tumour(self) -> bool:
        return is_target(self.name, self.structure.kind)


@dataclass(frozen=True)
class Placement:
    name: str
    """Less its phase."""
    percent: float | None
    elsewhere: str = ""
    note: str = ""


class PhaseEvidence:
    def __init__(self, table: PhaseTable, drawn: Sequence[DrawnStructure]) -> None:
        self.rows = {row.percent: row for row in table.phases}
        self.percent_by_count = table.percent_by_count
        self.by_stem: dict[str, list[tuple[DrawnStructure, NameNumber]]] = defaultdict(list)
        for one in drawn:
            if one.number:
                self.by_stem[one.number.stem].append((one, one.number))
        self.drawn = drawn

    def place(self, drawn: DrawnStructure) -> Placement:
        """Raises `InputError` with a question where the evidence conflicts."""
        if (what := not_a_phase(drawn.name)) and not drawn.suffix.confirmed:
            return Placement(drawn.name, None, what)
        number = drawn.number
        if number is None:
            return self._by_file(drawn)
        named = self._phase_of(number)
        by_name = Placement(number.stem, named)
        if self._is_one_of_a_cycle(drawn, number):
            if (stated := drawn.suffix.percent) is not None and not drawn.suffix.names:
                example = f"PATH@names, or PATH@{stated:g}+names for its other structures"
                raise InputError(
                    f"The names of {number.stem} give several phases, but it is said to be on "
                    f"{stated:g}%",
                    Hint("follow the names", "structures", example),
                )
            if drawn.percent is None and not drawn.elsewhere:
                return by_name
            note = f"One set holds {number.stem} for several phases, so the names give the phases."
            return Placement(number.stem, named, note=note)
        suggests = self._suggests_a_phase(drawn, number)
        if drawn.suffix.names and suggests:
            return by_name
        if drawn.file_percent is not None and self._agrees(drawn, number):
            return Placement(number.stem, self._by_file(drawn).percent)
        if drawn.suffix.percent is not None:
            return self._by_file(drawn)
        if drawn.percent is None and not drawn.elsewhere:
            return by_name if self._name_suffices(number) else self._by_file(drawn)
        if not suggests:
            return self._by_file(drawn)
        if number.is_explicit and drawn.elsewhere in (OTHER_IMAGE, SEVERAL_PHASES):
            return by_name
        raise self._conflict(drawn, number)

    def _by_file(self, drawn: DrawnStructure) -> Placement:
        stated, note = drawn.suffix.percent, ""
        if stated is not None and drawn.elsewhere not in ("", SEVERAL_PHASES):
            if not drawn.suffix.confirmed:
                raise _not_on_that_phase(drawn, stated)
            note = (
                f"Contours that refer to {drawn.elsewhere} are on phase {stated:g}%, as you said."
            )
        elif stated is not None and drawn.percent not in (None, stated):
            note = f"Contours filed on phase {drawn.percent:g}% are on {stated:g}%, as you said."
        percent = drawn.file_percent
        if percent is None:
            return Placement(drawn.name, None, drawn.elsewhere)
        self._require_same_half_of_breath(drawn, percent)
        return Placement(drawn.name, percent, note=note)

    def _require_same_half_of_breath(self, drawn: DrawnStructure, percent: float) -> None:
        usual = breath_in_name(drawn.name)
        if usual is None or not drawn.may_be_tumour:
            return
        others = (d for d in self.drawn if d.may_be_tumour and _on_same_image(d, drawn))
        both = any(breath_in_name(d.name) == 50 - usual for d in others)
        away = abs((percent - usual + 50) % 100 - 50)  # The shorter way round the cycle.
        if (both and away >= 25) or (away > 25 and drawn.suffix.percent is None):
            fix = f"put the phase that it was drawn on in its name, as in GTV_ph{usual:g}"
            raise InputError(
                f"{drawn.name} is named for {'exhale' if usual else 'inhale'}, but its set is on "
                f"phase {percent:g}%",
                Hint(f"{fix}, and say so", "structures", "PATH@names"),
            )

    def _phase_of(self, number: NameNumber) -> float | None:
        if number.form not in ("letter", "percent") and number.value in self.percent_by_count:
            return self.percent_by_count[number.value]
        return number.value if number.value in self.rows else None

    def _is_one_of_a_cycle(self, drawn: DrawnStructure, number: NameNumber) -> bool:
        """A planning system keeps all of a set's contours on one image, wherever they were drawn.

        Names such as GTV_0 and GTV_50 then have one reading, since no dose or threshold is zero.
        """
        family = [(d, n) for d, n in self.by_stem[number.stem] if _on_same_image(d, drawn)]
        if number.is_explicit:
            phases = {n.value for _, n in family if n.is_explicit}
            return len(phases) > 1 and any(self._suggests_a_phase(d, n) for d, n in family)
        shapes = {n.value: d.structure for d, n in family if n.value in self.rows}
        return (
            len(shapes) > 1
            and (0 in shapes or drawn.suffix.names)
            and alike_in_volume([shape.volume_cc for shape in shapes.values()])
            and within_one_breath(shapes.values())
        )

    def _suggests_a_phase(self, drawn: DrawnStructure, number: NameNumber) -> bool:
        if number.is_explicit:  # But for a phase of treatment, as in PTV Phase 2.
            return number.value >= 10 or self._phase_of(number) is not None
        recurs = {n.value for _, n in self.by_stem[number.stem] if n.value in self.rows}
        if number.value not in self.rows or (number.may_be_dose and 0 not in recurs):
            return False
        return number.form == "percent" or drawn.may_be_tumour or len(recurs) > 1

    def _agrees(self, drawn: DrawnStructure, number: NameNumber) -> bool:
        """Whether the number is its file's phase, or what the scanner called that phase."""
        row = self.rows[drawn.file_percent]
        if number.value not in (row.percent, row.number, row.labelled):
            return False
        family = [d.file_percent for d, _ in self.by_stem[number.stem]]
        one_each = len(set(family)) == len(family)
        if number.may_be_dose or number.form == "inner":
            return one_each and len(family) > 1
        is_count = number.value not in (row.percent, row.labelled) and not number.is_explicit
        return not is_count or (one_each and (number.form == "separate" or len(family) > 1))

    def _name_suffices(self, number: NameNumber) -> bool:
        """Whether the name gives the phase where nothing else does."""
        if number.is_explicit:
            return True
        if number.may_be_dose or self._phase_of(number) is None:
            return False
        recurs = len({n.value for _, n in self.by_stem[number.stem]}) > 1
        return recurs or number.form in ("percent", "separate")

    def _conflict(self, drawn: DrawnStructure, number: NameNumber) -> InputError:
        named = f"{drawn.name} is named like phase {number.value:g}"
        if drawn.percent is None:
            return InputError(
                f"{named}, but refers to {drawn.elsewhere}",
                Hint(DRAW_ON_A_PHASE, "structures"),
                Hint("only if it was copied from that phase, say so", "structures", "PATH@names"),
            )
        return InputError(
            f"{named}, but its file puts it on phase {drawn.percent:g}%",
            Hint(f"choose {number.value:g}%", "structures", "PATH@names"),
            Hint(f"{drawn.percent:g}%", "structures", f"PATH@{drawn.percent:g}"),
        )


def _on_same_image(one: DrawnStructure, other: DrawnStructure) -> bool:
    """In one set, and put on one image by it."""
    return (one.source, one.file_percent) == (other.source, other.file_percent)


def _not_on_that_phase(drawn: DrawnStructure, stated: float) -> InputError:
    cause = f"The contours were drawn on {drawn.elsewhere}, not on phase {stated:g}%"
    if drawn.elsewhere == OTHER_IMAGE:
        fix = "only if that image is a copy of the phase, and no average, say so"
        return InputError(
            cause, Hint(DRAW_ON_A_PHASE, "structures"), Hint(fix, "structures", f"PATH@{stated:g}!")
        )
    return InputError(f"{cause}, and would misplace the ITV: {DRAW_ON_A_PHASE}.")
