"""Kills and full disks leave every file whole, old or new, and the same command then finishes."""

import json
import re
import shutil
import signal
import time
from dataclasses import replace
from functools import cache, partial
from itertools import count

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.cases import read_case
from anatomyrt.io.cases.folder import write_case_folder
from anatomyrt.io.dicom.export import write_case_dicom
from anatomyrt.io.images import write_volume
from anatomyrt.io.library import Library
from anatomyrt.io.match_file import read_match
from anatomyrt.io.model_file import write_model
from anatomyrt.io.objectives.export import SUFFIXES
from anatomyrt.io.storage.atomic import NOTICE
from anatomyrt.planning.autoplan.planner import make_plan
from anatomyrt.reports.planning.match import objectives_section
from anatomyrt.workflows.planning import auto
from anatomyrt.workflows.planning.export import export_objectives
from anatomyrt.workflows.planning.library import add_cases
from anatomyrt.workflows.planning.match import match_cases
from anatomyrt.workflows.planning.options import PredictionOptions
from anatomyrt.workflows.planning.review import write_match_report
from Testing.faults.census import functions_run_by, functions_that
from Testing.faults.children import (
    in_child,
    killed_after,
    killed_at_step,
    on_each_step,
    with_room_for,
)
from Testing.faults.samples import CASE, GRID, NOISE
from Testing.faults.writers import WRITERS
from Testing.motion.toy_model import toy_model
from Testing.planning.small_pelvis import patient

EXPORTS = ["model", "objectives", "DICOM", "case folder", "NIfTI", "plan", "report"]
KILLS_PER_EXPORT, KILLS_OF_IMPORT, KILLS_PER_WRITER = 10, 30, 4
UNTRIED = {
    "storage/raw:write_raw": "Temporary, and read only once its writer has finished",
    "storage/raw:write_raw_case": "As write_raw",
    "validation_folder:write_validation": "Needs a whole validation, which is slow",
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Three past patients, their library, and a new patient's match by two rules."""
    home = tmp_path_factory.mktemp("coupé net")
    for seed in range(4):
        write_case_folder(home / ("past" if seed else "new") / f"p{seed}", patient(seed))
    add_cases(home / "library", [home / "past"], "cervix", workers=1)
    for version, rule in enumerate(["protocol", "paper"]):
        output = home / f"match{version}"
        match_cases(
            home / "library",
            [home / "new/p0"],
            output,
            prediction=PredictionOptions(rule=rule),
            report=False,
        )
    return home


@pytest.fixture(scope="module")
def exports(home):
    """Each writes version 0 or 1 into a folder. The slow work is done once, beforehand."""
    models = [toy_model(side=side) for side in (20, 24)]
    matches = [read_match(home / f"match{version}") for version in (0, 1)]
    grid = GRID.window((slice(0, 3), slice(None), slice(None)))
    cases = [
        replace(CASE, dose=Volume(GRID, NOISE + n), ct=Volume(grid, NOISE[:3] - n), fractions=n)
        for n in (1, 2)
    ]
    plans = []

    def plan_once(*arguments, **keywords):
        plans.extend([] if plans else [make_plan(*arguments, **keywords)])
        return plans[0]

    def plan(version, folder):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(auto, "make_plan", plan_once)
            match = home / f"match{version}"
            outputs = auto.PlanOutputs(report=False)
            auto.plan_case(home / "library", home / "new/p0", folder, match, outputs=outputs)

    def objectives(version, folder):
        for name, suffix in SUFFIXES.items():
            export_objectives(matches[version], name, folder / f"{name}{suffix}")

    def report(version, folder):
        with pytest.MonkeyPatch.context() as patch:
            drawn = [objectives_section(matches[version])]  # Plots are slow.
            patch.setattr("anatomyrt.reports.planning.match.match_sections", lambda *_: drawn)
            write_match_report(matches[version], folder / "report.html", reviewer=str(version))

    return {
        "model": lambda version, folder: write_model(folder / "a.model", models[version]),
        "objectives": objectives,
        "DICOM": lambda version, folder: write_case_dicom(folder, cases[version]),
        "case folder": lambda version, folder: write_case_folder(folder, cases[version]),
        "NIfTI": lambda version, folder: write_volume(folder / "a.nii.gz", cases[version].dose),
        "plan": plan,
        "report": report,
    }


def content(path):
    """All of a file but the time of writing."""
    if path.suffix == ".dcm":
        return [(e.tag, e.value) for e in pydicom.dcmread(path) if e.VR not in ("DA", "TM")]
    if path.suffix in (".model", ".npz"):
        with np.load(path) as arrays:
            return {name: array.tobytes() for name, array in arrays.items()}
    if path.suffix == ".h5":
        return sitk.ReadTransform(str(path)).GetParameters()
    if path.name == "plan.json":
        return json.loads(path.read_bytes()) | {"seconds": None}
    return re.sub(
        rb"\d{4}-\d\d-\d\d[ T]\d\d:\d\d[\d:]*|(?<=LastModified=)\S+", b"", path.read_bytes()
    )


def contents(folder):
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    return {n: content(p) for n, p in files.items() if n[0] != "." and p.name != NOTICE}


class Trial:
    """Version 1 of an export, written over version 0."""

    def __init__(self, name, write, home):
        self.name, self.folder, self._kept = name, home / "sortie é" / "out", home / "old"
        self.write = partial(write, 1, self.folder)
        write(0, self._kept)
        write(1, home / "new")
        self.old, self.new = contents(self._kept), contents(home / "new")
        self.sizes = {
            p.stat().st_size for p in (home / "new").rglob("*") if p.is_file() and p.name[0] != "."
        }
        assert self.old != self.new

    def _lay_out(self, over_old):
        shutil.rmtree(self.folder.parent, ignore_errors=True)
        if over_old:
            shutil.copytree(self._kept, self.folder)
        else:
            self.folder.parent.mkdir()

    def run(self, fault, over_old=True):
        self._lay_out(over_old)
        ending = in_child(lambda: self.write() and None, fault)
        found = contents(self.folder)
        assert all(found[name] in (self.old[name], self.new[name]) for name in found)
        assert found.keys() == self.old.keys() or not over_old
        if self.name != "objectives" and found not in (self.old, self.new, {}):
            assert (self.folder / NOTICE).exists()
            with pytest.raises(InputError, match="interrupted"):
                (read_match if self.name == "plan" else read_case)(self.folder)
        return ending

    def count_steps(self):
        """How many moments `killed_at_step` can choose from."""
        steps = []
        self._lay_out(over_old=True)
        prepare = on_each_step(lambda: steps.append(None), self.folder.parent)
        return in_child(lambda: (self.write(), len(steps))[1], prepare).value

    def finish(self):
        self.write()
        assert contents(self.folder) == self.new
        assert not [*self.folder.parent.rglob(NOTICE), *self.folder.parent.rglob(".partial-*/*")]


@pytest.fixture(params=EXPORTS)
def trial(request, exports, tmp_path):
    return Trial(request.param, exports[request.param], tmp_path)


def kill_at_random(run, kills, seed):
    """Yields after each kill. A run that finished first does not count, and narrows the draw."""
    random, start = np.random.default_rng(seed), time.perf_counter()
    run(lambda: None)
    longest = time.perf_counter() - start
    while kills:
        delay = random.uniform(1e-4, longest)
        if run(killed_after(delay)).killed_by == signal.SIGALRM:
            kills -= 1
            yield
        else:
            longest = max(delay, 1e-3)


def test_an_export_killed_at_random(trial):
    for _ in kill_at_random(trial.run, KILLS_PER_EXPORT, len(trial.name)):
        trial.finish()


@pytest.mark.parametrize("over_old", [True, False])
@pytest.mark.parametrize("name", ["DICOM", "case folder"])
def test_a_folder_killed_before_each_step(exports, tmp_path, name, over_old):
    trial = Trial(name, exports[name], tmp_path)
    for step in count():
        if not trial.run(killed_at_step(step, trial.folder.parent), over_old).killed_by:
            break
        assert over_old or contents(trial.folder) in ({}, trial.new)
        trial.finish()
    assert step > len(trial.new)


def test_an_export_on_a_full_disk(trial):
    fill_the_disk(trial)


def fill_the_disk(trial):
    """It ends with a kill in the middle of the largest file."""
    largest = max(trial.sizes)
    for room in (0, min(100, largest // 4), largest // 2, largest - min(40, largest // 4)):
        refusal = trial.run(with_room_for(room)).refusal
        assert "disk space" in refusal
        assert trial.name == "objectives" or contents(trial.folder) == trial.old
        assert not list(trial.folder.parent.rglob(".partial-*"))
    trial.run(with_room_for(largest // 2, fatal=True))
    assert trial.name == "objectives" or contents(trial.folder) == trial.old
    trial.finish()


@pytest.fixture(scope="module")
def writers(tmp_path_factory):
    return cache(lambda name: WRITERS[name](tmp_path_factory.mktemp("in")))


@pytest.mark.parametrize("name", WRITERS)
def test_a_writer_that_is_killed_or_fills_the_disk(writers, tmp_path, name):
    trial = Trial(name, writers(name), tmp_path)
    steps = trial.count_steps()
    for step in np.random.default_rng(0).permutation(steps)[: KILLS_PER_WRITER - 1]:
        assert trial.run(killed_at_step(step, trial.folder.parent)).killed_by
        trial.finish()
    fill_the_disk(trial)


def test_every_writer_has_a_trial(exports, writers, tmp_path):
    jobs = [*exports.values(), *map(writers, WRITERS)]
    tried = functions_run_by(lambda: [job(0, tmp_path / str(n)) for n, job in enumerate(jobs)])
    assert not (odd := (functions_that("write") - tried) ^ UNTRIED.keys()), f"See WRITERS: {odd}"


def stored(path):
    with Library.open(path) as library:
        return {
            entry.id: (entry.digest, library.case(entry.id).dose.values.tobytes())
            for entry in library.entries()
        }


def resume(home, path):
    """What an interrupted import left is whole, and running it again adds just the rest."""
    whole = stored(home / "library")
    try:
        kept = stored(path)
    except InputError as error:
        assert "There is no library" in str(error)
        kept = {}
    assert kept.items() <= whole.items()
    result = add_cases(path, [home / "past"], "cervix", workers=1)
    assert (result["unchanged"], result["rejected"]) == (sorted(kept), [])
    assert stored(path) == whole
    return len(kept)


def import_with(home, path, fault):
    for file in path.parent.iterdir():
        file.unlink()
    return in_child(lambda: add_cases(path, [home / "past"], "cervix", workers=1), fault)


def test_an_import_killed_at_random_resumes(home, tmp_path):
    path = tmp_path / "a.library"
    for _ in kill_at_random(partial(import_with, home, path), KILLS_OF_IMPORT, seed=0):
        resume(home, path)


@pytest.mark.parametrize("fatal", [False, True])
def test_an_import_that_fills_the_disk_or_dies_in_a_commit_resumes(home, tmp_path, fatal):
    path, kept = tmp_path / "a.library", set()
    for room in np.linspace(100, (home / "library").stat().st_size - 5000, 7).astype(int).tolist():
        ending = import_with(home, path, with_room_for(room, fatal))
        assert ending.killed_by == signal.SIGXFSZ if fatal else "space" in ending.refusal
        kept.add(resume(home, path))
    assert kept == {0, 1, 2}
