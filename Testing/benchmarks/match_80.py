"""Ranking 80 cases beside the plain padded FFT, in processor time. They informed no setting."""

import statistics
import tempfile
import time
from pathlib import Path

from anatomyrt.io.cases import read_case
from anatomyrt.io.library import Library
from anatomyrt.io.library.record import make_record
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.phantoms.pelvis import pelvis_case
from anatomyrt.planning.matching.ranking import TOP
from anatomyrt.planning.roles import assign_roles
from anatomyrt.workflows.planning.matcher import Matcher
from anatomyrt.workflows.planning.options import SearchOptions
from Testing.benchmarks.harness import DATA, Timing, timed

CASES, PATIENTS = 80, 5


def run(large):
    """It is slow at any size, so it runs only with `large`."""
    timings = []
    for label, protocol, past, patients in cohorts() if large else ():
        with tempfile.TemporaryDirectory() as scratch:
            store(path := Path(scratch) / "cases.library", protocol, past)
            timings.append(compare(label, path, patients))
    return timings


def cohorts():
    past = (pelvis_case(200 + n, False) for n in range(CASES))
    yield "cervix phantoms", "cervix", past, [pelvis_case(300 + n, False) for n in range(PATIENTS)]
    if DATA.is_dir():
        library, new = (sorted((DATA / "openkbp" / n).iterdir()) for n in ("library", "validation"))
        past = (read_case(folder, ct=False) for folder in library[-CASES:])
        patients = [read_case(folder, ct=False) for folder in new[-PATIENTS:]]
        yield "OpenKBP cases", "head-and-neck", past, patients


def store(path, protocol, cases):
    """With no dose model, which ranking does not use."""
    with Library.create(path, read_protocol(protocol)) as library:
        for case in cases:
            library.add(make_record(case, assign_roles(case, library.protocol), library.protocol))


def compare(label, path, patients):
    def rankings(matcher):
        runs = [timed(lambda p=p: matcher.rank(p).matches, 1, time.process_time) for p in patients]
        return zip(*runs, strict=True)

    with Library.open(path) as library:
        opening, matcher = timed(lambda: Matcher(library), 1, time.process_time)
        ours, fast = rankings(matcher)
        theirs, plain = rankings(Matcher(library, SearchOptions(exhaustive=True)))
    same = sum(a == b[:TOP] for a, b in zip(fast, plain, strict=True))
    ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
    note = (
        f"each patient {min(ratios):.0f}x to {max(ratios):.0f}x; opening {opening:.2f} s; "
        f"same top 20 for {same} of {len(patients)}"
    )
    median = statistics.median
    return Timing(
        f"Rank {CASES} {label}", "Python", median(ours), "padded FFT", median(theirs), note
    )
