"""Which of a library's plans a patient may be matched to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from anatomyrt.errors import InputError
from anatomyrt.planning.entry import Entry
from anatomyrt.planning.matching.identity import Identity, same_patient
from anatomyrt.planning.protocol import Protocol
from anatomyrt.planning.roles import Roles, level_of
from anatomyrt.planning.roles.levels import pair_levels

SAME_LEVEL = 0.05
"""How far two doses may differ and be one level. Our choice: 54/66 Gy then equals 56/70 Gy."""


class NoMatchError(InputError):
    """Every plan of the library is left out."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}: add cases, or leave fewer out.")
        self.args, self.reason = (reason,), reason  # Pickling calls this with `args`.


@dataclass(frozen=True)
class Filters:
    """A plan that does not state what is asked for is left out."""

    prescription_gy: float | None = None
    """Of the highest target."""
    position: str | None = None
    technique: str | None = None

    def exclusion(self, entry: Entry) -> str | None:
        if self.prescription_gy and not math.isclose(
            entry.top_dose_gy, self.prescription_gy, abs_tol=0.05
        ):
            return f"not prescribed {self.prescription_gy:g} Gy"
        for wanted, stated in ((self.position, entry.position), (self.technique, entry.technique)):
            if wanted and wanted.casefold() != stated.casefold():
                return f"not {wanted}"
        return None


@dataclass(frozen=True)
class Pool:
    entries: list[Entry]
    excluded: dict[str, list[str]]
    """Case ids by reason."""
    comparable: bool
    """False when no plan has the patient's dose levels and fractionation. All are then ranked."""


def eligible(
    patient: Identity, roles: Roles, entries: Sequence[Entry], filters: Filters, protocol: Protocol
) -> Pool:
    own_plans = same_patient(patient, entries)
    excluded: dict[str, list[str]] = {}
    others = []
    for entry in entries:
        unfit = "over-dosed" if entry.over_dosed else filters.exclusion(entry)
        if reason := "same patient" if entry.id in own_plans else unfit:
            excluded.setdefault(reason, []).append(entry.id)
        else:
            others.append(entry)
    if not others:
        reasons = ", ".join(f"{len(ids)} {why}" for why, ids in excluded.items()) or "it is empty"
        raise NoMatchError(f"The library has no case to match {patient.id} to ({reasons})")
    # A library has few prescriptions, and each is compared once.
    examples = {_prescription(entry): entry for entry in others}
    compared = {key: difference(entry, roles, protocol) for key, entry in examples.items()}
    differences = {entry.id: compared[_prescription(entry)] for entry in others}
    kept = [entry for entry in others if not differences[entry.id]]
    known = {level_of(role) for entry in kept for role in entry.prescription_gy}
    if not known.issuperset(map(level_of, roles.targets)):
        return Pool(others, excluded, comparable=False)
    for case, reason in differences.items():
        if reason:
            excluded.setdefault(reason, []).append(case)
    return Pool(kept, excluded, comparable=True)


def difference(entry: Entry, roles: Roles, protocol: Protocol) -> str:
    """Why a plan's doses cannot be scaled to the patient's prescription; empty if they can.

    One factor must take all its dose levels to the patient's. A plan with more or fewer of the
    protocol's levels counts only if its highest dose is the same.
    """
    if not entry.is_comparable(roles.top_dose_gy, roles.fractions):
        return "fractionation not comparable"
    ours, theirs = _relative_levels(roles.levels_gy), _relative_levels(entry.prescription_gy)
    if _includes(ours, theirs) and _includes(theirs, ours):
        return ""
    common = {level for level, _ in ours} & {level for level, _ in theirs}
    if (
        math.isclose(entry.top_dose_gy, roles.top_dose_gy, rel_tol=SAME_LEVEL / 2)
        and _includes(theirs, [each for each in ours if each[0] in common])
        and roles.has_protocol_levels
        and _has_protocol_levels(entry, protocol)
    ):
        return ""
    return "dose levels not comparable"


def _prescription(entry: Entry) -> tuple[object, ...]:
    return entry.fractions, *entry.prescription_gy.items()


def _has_protocol_levels(entry: Entry, protocol: Protocol) -> bool:
    doses = {entry.names[role]: gy for role, gy in entry.prescription_gy.items()}
    _, unmatched = pair_levels(doses, entry.fractions, protocol)
    return not unmatched


def _relative_levels(levels_gy: Mapping[str, float]) -> list[tuple[str, float]]:
    """Each target's level, and its share of the highest dose."""
    return [(level_of(role), gy / max(levels_gy.values())) for role, gy in levels_gy.items()]


def _includes(levels: list[tuple[str, float]], wanted: list[tuple[str, float]]) -> bool:
    return all(
        any(name == own and math.isclose(share, its, rel_tol=SAME_LEVEL) for own, its in levels)
        for name, share in wanted
    )
