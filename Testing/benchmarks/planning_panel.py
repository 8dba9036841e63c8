"""KnowledgePlanning's buttons, from the click to the result in the scene, rendering aside."""

import tempfile
from functools import partial
from pathlib import Path

from anatomyrt.workflows.planning.library import add_cases
from anatomyrt.workflows.planning.sample import make_sample
from Testing.benchmarks.harness import DATA, Timing, timed
from Testing.benchmarks.panels import longest_pause, open_host
from Testing.KnowledgePlanning.small_clinic import CHECKING


def run(large):
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        if large:
            library, patient = home / "neck.library", DATA / "openkbp" / "validation" / "pt_203"
            add_cases(library, [DATA / "openkbp" / "library"], "head-and-neck")
        else:
            library, patient = make_sample(home / "sample").values()
        label = "196 OpenKBP cases" if large else "24 synthetic cases"
        host = open_host()
        host.open("KnowledgePlanning")
        for key, path in (("library_file", library), ("patient_folder", patient)):
            host.enter(key, path)
        host.enter("export_folder", home / "exports")

        def job(button):
            text = host.widget(button).text
            seconds, pause = timed(partial(longest_pause, host, button))
            note = f"longest pause {pause:.2f} s"
            return Timing(f"{text}, {label}", "panel", seconds, note=note)

        timings = [job(button) for button in ("open_library", "load_patient", "match")]
        selecting, _ = timed(partial(host.click_row, "matches", 1))
        rejecting, _ = timed(partial(host.click, "reject"))
        timings += [
            Timing("Show another match", "panel", selecting),
            Timing("Reject it, and update the objectives and the dose", "panel", rejecting),
            job("optimise"),
            job("export"),
        ]
        host.enter("task", CHECKING)
        timings.append(job("check"))
        host.finish()
    return timings
