"""What a library knows of a plan without loading it, and which plans can inform which."""

from collections.abc import Mapping
from dataclasses import dataclass

from anatomyrt.planning.protocol import Protocol
from anatomyrt.planning.roles import Roles, apply_protocol

MAX_TOTAL_RATIO, MAX_FRACTION_DOSE_RATIO = 1.25, 1.2
"""How far apart two prescriptions may be for one plan's doses to predict another's. Our choice."""
MAX_UNCOVERED = 0.02
"""A larger share of a structure beyond the dose grid makes its DVH unfit to pass a goal or to set
an objective. Our choice."""
MAX_COVERING_DOSE = 1.07
"""ICRU 50's upper bound on a target's dose. No plan puts its whole target above it."""


@dataclass(frozen=True)
class Entry:
    """Structures are keyed by protocol role."""

    id: str
    digest: str
    """Of the structures, dose and prescription."""
    patient: str
    """A salted hash of the DICOM patient; empty for a case folder."""
    landmarks: dict[str, list[float]]
    names: dict[str, str]
    prescription_gy: dict[str, float]
    fractions: int
    body: str | None
    position: str
    technique: str
    under_covered: list[str]
    """How the plan misses its targets' coverage, if it does."""
    uncovered_cc: dict[str, float]
    """Of the structures with more than MAX_UNCOVERED beyond the dose grid."""
    provenance: dict[str, str]
    notes: list[str]
    original: str | None = None
    """For a computed plan, the id of the case that it replans."""
    synthetic: bool = False
    top_d95_gy: float = 0.0
    """Of the highest target. A library caches it, apart from the rest."""

    @property
    def top_dose_gy(self) -> float:
        return max(self.prescription_gy.values())

    @property
    def over_dosed(self) -> bool:
        """Its dose or its prescription is wrong, so no dose may be learned from it."""
        return self.top_d95_gy > MAX_COVERING_DOSE * self.top_dose_gy

    @property
    def flags(self) -> list[str]:
        excess = f"D95% is {self.top_d95_gy / self.top_dose_gy:.0%} of its prescription"
        return [
            *(["computed plan"] if self.original else []),
            *([f"over-dosed: {excess}"] if self.over_dosed else []),
            *(f"under-covers {miss}" for miss in self.under_covered),
            *(f"{cc:.1f} cc of {r} is beyond the dose grid" for r, cc in self.uncovered_cc.items()),
        ]

    def roles(self, protocol: Protocol, volumes_cc: Mapping[str, float] | None = None) -> Roles:
        doses = {self.names[role]: gy for role, gy in self.prescription_gy.items()}
        organs = {r: name for r, name in self.names.items() if r not in self.prescription_gy}
        targets = {role: self.names[role] for role in self.prescription_gy}
        return apply_protocol(
            protocol, doses, organs, self.fractions, self.body, targets, volumes_cc
        )

    def is_comparable(self, dose_gy: float, fractions: int) -> bool:
        """Whether this plan may be scaled to that prescription. A sequential boost may not."""
        if self.over_dosed:
            return False
        total = self.top_dose_gy / dose_gy
        each = total * fractions / self.fractions
        return (
            max(total, 1 / total) <= MAX_TOTAL_RATIO
            and max(each, 1 / each) <= MAX_FRACTION_DOSE_RATIO
        )

    def scale(self, role: str, levels_gy: Mapping[str, float]) -> float:
        """The factor that scales this plan's doses to another prescription."""
        if role in levels_gy and role in self.prescription_gy:
            return levels_gy[role] / self.prescription_gy[role]
        return max(levels_gy.values()) / self.top_dose_gy
