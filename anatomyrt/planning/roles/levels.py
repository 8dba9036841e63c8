"""Which of the protocol's dose levels each target takes, and whether its limits hold."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations, product

from anatomyrt.planning.protocol import Protocol, Role
from anatomyrt.planning.roles.organs import spelled_as

# How far a prescription may be from a level's for its limits to hold. These are our choices:
# a protocol of 50 Gy in 25 fractions judges 45 Gy in 25 and 50.4 Gy in 28, but not 55 Gy in 25.
TOTAL_DOSE_RANGE = (0.9, 1.05)
"""Narrower above, where scaling would loosen a target's upper limits."""
FRACTION_DOSE_RANGE = (0.89, 1.12)
FRACTIONS_RANGE = (0.87, 1.15)


def pair_levels(
    prescription: Mapping[str, float], fractions: int, protocol: Protocol
) -> tuple[dict[str, Role], list[str]]:
    """Each target's level, and the targets whose level gives objectives but no limits.

    Doses and levels are paired in order, as closely as possible in total and fraction dose.
    """

    def distance(dose_gy: float, level: Role) -> float:
        total = dose_gy / level.dose_gy
        each = total * protocol.fractions / fractions
        return 2 * abs(math.log(total)) + abs(math.log(each))  # A level is named for its total.

    doses = sorted(set(prescription.values()), reverse=True)
    count = min(len(doses), len(protocol.targets))
    pairings = product(combinations(doses, count), combinations(protocol.targets, count))
    paired = dict(zip(*min(pairings, key=lambda pair: sum(map(distance, *pair))), strict=True))
    levels: dict[str, Role] = {}
    used, unmatched = [], []
    for name in sorted(prescription, key=lambda name: (-prescription[name], name)):
        dose_gy = prescription[name]
        role = paired.get(dose_gy) or min(protocol.targets, key=partial(distance, dose_gy))
        twins = [level for level in protocol.targets if level.dose_gy == role.dose_gy]
        role = next((level for level in twins if spelled_as([name], level, {})), role)
        if dose_gy not in paired or not _limits_hold(dose_gy, fractions, role, protocol):
            unmatched.append(name)
        used.append(role.name)
        number = used.count(role.name)
        levels[name] = role if number == 1 else replace(role, name=f"{role.name} ({number})")
    return levels, unmatched


def _limits_hold(dose_gy: float, fractions: int, level: Role, protocol: Protocol) -> bool:
    total, number = dose_gy / level.dose_gy, fractions / protocol.fractions
    ratios = (
        (total, TOTAL_DOSE_RANGE),
        (total / number, FRACTION_DOSE_RANGE),
        (number, FRACTIONS_RANGE),
    )
    return all(low <= round(ratio, 3) <= high for ratio, (low, high) in ratios)


def level_of(role: str) -> str:
    """The protocol's level behind a target role: a second target at PTV55 is "PTV55 (2)"."""
    return re.sub(r" \(\d+\)$", "", role)
