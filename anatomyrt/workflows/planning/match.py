"""Matching patients against a library, from paths to results."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from anatomyrt.arguments import checked
from anatomyrt.dose.dvh.metrics import Metric
from anatomyrt.errors import InputError
from anatomyrt.io.cases import Paths, as_paths, read_case
from anatomyrt.io.match_file import MATCH_FILE, MATCH_KIND, is_unreviewed_match, write_match
from anatomyrt.io.storage.outputs import Output, claim_folder
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.progress import Progress, silent, span
from anatomyrt.results import Result
from anatomyrt.workflows.planning.found_contours import needs_ct
from anatomyrt.workflows.planning.matcher import matcher_of
from anatomyrt.workflows.planning.options import CaseOptions, PredictionOptions, SearchOptions
from anatomyrt.workflows.planning.review import REPORT_FILE, write_match_report
from anatomyrt.workflows.planning.source import open_source, prepared

FILES = (MATCH_FILE, REPORT_FILE)


class Matches(Result):
    """The matches of several patients.

    Attributes:
        cases: One match for each patient, in order.
        seconds: The time spent to `open` the library.
    """

    cases: list[MatchResult]
    seconds: dict[str, float]


@checked
def match_cases(
    library: str | Path,
    cases: Paths,
    output: str | Path | None = None,
    *,
    case_options: CaseOptions | None = None,
    search: SearchOptions | None = None,
    prediction: PredictionOptions | None = None,
    report: bool = True,
    show_name: bool = False,
    progress: Progress = silent,
) -> Matches:
    """Rank the library's anatomies for each patient, predict the doses and set objectives.

    Args:
        library: The library's file. A protocol, by name or file, gives its own objectives.
        cases: One folder or file for each patient.
        output: A folder for match.json and the report. Several patients get a subfolder each.
        case_options: What the patients' files leave open.
        search: Which of the library's plans are searched, and how.
        prediction: The metrics to predict, and the rule for the objectives.
        report: False saves match.json alone.
        show_name: Put each patient's DICOM name and id in the report.
        progress: Called with the fraction done and a message.

    Returns:
        The matches, under `cases`.
    """
    library, paths, options = Path(library), as_paths(cases), case_options or CaseOptions()
    for metric in prediction.metrics if prediction else ():
        Metric.parse(metric)

    def claim(folder: Path, files: Sequence[str] = FILES) -> Output:
        inputs = [library, *paths]
        return claim_folder(folder, MATCH_KIND, files, inputs, is_ours=is_unreviewed_match)

    if output:
        claim(Path(output), FILES if len(paths) == 1 else ())
    start = time.perf_counter()
    with open_source(library) as opened:
        progress(0, "Opening the library")
        matcher = matcher_of(opened, search)
        with_ct = bool(output and report) or needs_ct(opened.protocol.structure_names)
        seconds = {"open": time.perf_counter() - start}
        results = []
        for number, path in enumerate(paths, 1):
            share = span(progress, (number - 1) / len(paths), number / len(paths))
            with one_of_several(number, len(paths)):
                case = read_case(path, plan=options.plan, ct=with_ct, dose=False)
                subfolder = "" if len(paths) == 1 else f"{number}-{case.id}"
                claimed = claim(Path(output, subfolder)) if output else None
                result = matcher.match(case, options, prediction, share)
            if claimed:
                with claimed.write() as scratch:
                    write_match(scratch / MATCH_FILE, result)
                    if report:
                        page, shown = scratch / REPORT_FILE, prepared(case, opened, options)
                        past = library if result.library else None
                        write_match_report(result, page, shown, library=past, show_name=show_name)
                files = [str(claimed.folder / file) for file in FILES[: 1 + report]]
                result = replace(result, files=files)
            results.append(result)
    return Matches(cases=results, seconds=seconds)


@contextmanager
def one_of_several(number: int, count: int) -> Iterator[None]:
    """Make an error say which of the patients it is about."""
    try:
        yield
    except InputError as error:
        if count == 1:
            raise
        cause = f"Case {number} of {count}: {error.problem.cause}"
        raise InputError(cause, *error.problem.hints) from error
