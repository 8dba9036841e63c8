"""Every reader gives a right result or one clear line, within a cap on memory and time."""

import os
import re
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from anatomyrt.errors import InputError
from Testing.faults.census import functions_run_by, functions_that
from Testing.faults.children import capped, in_child
from Testing.faults.samples import SAMPLES, is_noted, leaves

CUTS, MUTANTS = (n * int(os.environ.get("ANATOMYRT_FUZZ", "1")) for n in (24, 40))
UNTRIED = {
    **dict.fromkeys(
        ["dicom/patient:series_label", "dicom/export/study:of"],
        "Reads again a file that was already read whole",
    ),
    **dict.fromkeys(
        [f"validation_folder:read_{part}" for part in ("record", "comparison", "overview")],
        "Needs a whole validation, which is slow",
    ),
    "dicom/dose:is_zero": "Leaves any damage to read_dose",
    "dicom/images/pixels:_decoded_by_itk": "Only for lossless JPEG, which has no sample yet",
    "storage/outputs:_receipts": "Any bytes are text to it",
}
ODD_NUMBERS = b"0 -1 nan inf 1e308 1e-320 99999 4294967296 1e999 [] null \xd9\xa3".split()
ODD_WORDS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\xc0\x7f", b"\0\0\0\x40"]


def mutated(whole, random):
    """Half of the changes fall in the first kilobyte, where the headers are."""
    start = random.integers(min(len(whole), random.choice([1000, len(whole)])))
    kind, number = random.integers(6), re.compile(rb"-?\d[\d.]*").search(whole, start)
    if kind < 2 and number:
        return (
            whole[: number.start()] + ODD_NUMBERS[start % len(ODD_NUMBERS)] + whole[number.end() :]
        )
    if kind == 2:
        start -= start % 2
        return whole[:start] + ODD_WORDS[random.integers(len(ODD_WORDS))] + whole[start + 4 :]
    if kind == 3:  # A stretch lost, or repeated.
        return whole[:start] + whole[max(0, start + random.integers(-40, 40)) :]
    return whole[:start] + bytes([whole[start] ^ 1 << random.integers(8)]) + whole[start + 1 :]


def read_each(sample, contents):
    """What each version gave, unless it was refused. After a crash, the file is its cause."""

    def read():
        results = []
        for content in contents:
            sample.path.write_bytes(content)
            try:
                results.append((content, leaves(sample.read(sample.path))))
            except InputError as error:
                assert len(str(error).splitlines()) == 1, str(error)
        return results

    ending = in_child(read, capped(megabytes=500, cpu_seconds=20 + len(contents) // 10))
    assert ending.killed_by is None, f"Signal {ending.killed_by} on {sample.path}"
    return ending.value


@pytest.fixture(params=SAMPLES)
def trial(request, tmp_path):
    sample = SAMPLES[request.param](tmp_path)
    random = np.random.default_rng(zlib.crc32(request.param.encode()))
    return sample, sample.path.read_bytes(), leaves(sample.read(sample.path)), random


def cannot_be_told(path, cut, whole):
    """Cuts that leave just what a person might type, with no line end after the last row."""
    if path.suffix == ".toml":
        return cut[-1:].isdigit()
    in_last_number = re.search(rb"\d\.?\Z", cut) and re.match(rb"[\d.e+-]+\r?\n", whole[len(cut) :])
    if path.suffix == ".ply":
        return in_last_number and b"format ascii" in whole
    is_text = path.suffix in (".csv", ".dat", ".xyz", ".obj", ".txt")
    return is_text and (cut.count(b"\n") < 4 or in_last_number)


def test_a_file_cut_short_never_gives_another_number(trial):
    sample, whole, expected, random = trial
    lengths = [0, *range(len(whole) - 8, len(whole)), *random.integers(len(whole), size=CUTS - 9)]
    for content, found in read_each(sample, [whole[:length] for length in lengths]):
        if cannot_be_told(sample.path, content, whole):
            continue
        if sample.in_rows:
            last_row_end = whole[: len(content) + 2].rfind(b"\n", 0, len(content.rstrip()) + 2)
            # The cut may spare every cell that is read.
            between_rows = [whole[: last_row_end + 1], whole[: whole.find(b"\n", len(content)) + 1]]
            assert found in [each for _, each in read_each(sample, between_rows)], content[-60:]
        elif not is_noted(found, expected):
            assert found == expected, content[-60:]


def test_a_changed_file_gives_finite_numbers_and_a_checksum_catches_it(trial):
    sample, whole, expected, random = trial
    for content, found in read_each(sample, [mutated(whole, random) for _ in range(MUTANTS)]):
        sealed = sample.checksum_from
        if sealed is not None and content[:sealed] == whole[:sealed]:
            assert found == expected
        for key, value in found.items():
            assert isinstance(value, str | Path | None) or np.isfinite(value).all(), key


@pytest.mark.parametrize(
    "name", ["trace", "X-rays", "points", "frames", "tpr.dat", "obj", "text ply"]
)
def test_a_whole_file_without_its_last_line_end_is_read(tmp_path, name):
    sample = SAMPLES[name](tmp_path)
    expected = leaves(sample.read(sample.path))
    sample.path.write_bytes(sample.path.read_bytes().rstrip())
    assert leaves(sample.read(sample.path)) == expected


@pytest.mark.parametrize(
    ("name", "sound", "damaged"),
    [
        ("seg.nrrd", b"Rectum", "Réctum".encode("cp1252")),
        ("tfm", b"Euler3D", b"Euler\xff3D"),
        ("tfm", b"12.5", b"1e308"),
        ("tfm", b"0.1 ", b"[] "),
        ("tfm", b"0.1 ", b""),
        ("mha", b"Matrix = 1 0 0 0", b"Matrix = 1 0 0 1e308"),
        ("packed mha", b"DimSize = 8", b"DimSize = 0"),
        ("tpr.dat", b"0.6157", b"1e-320"),
        ("session", b"\n0.375,", b"\n0.005,"),
    ],
)
def test_damage_that_longer_runs_found_is_refused(tmp_path, name, sound, damaged):
    sample = SAMPLES[name](tmp_path)
    assert read_each(sample, [sample.path.read_bytes().replace(sound, damaged)]) == []


@pytest.mark.parametrize("offset", [-1, 2, 2**31 - 1, 2**62])
def test_a_vtp_with_a_wrong_cell_offset_is_refused(tmp_path, offset):
    """VTK's own reader ends the process on some of these."""
    text = """<VTKFile type="PolyData"><PolyData><Piece NumberOfPoints="3" NumberOfPolys="1">
    <Points><DataArray type="Float32" NumberOfComponents="3" format="ascii">0 0 0 1 0 0 0 1 0
    </DataArray></Points><Polys>
    <DataArray type="Int64" Name="connectivity" format="ascii">0 1 2</DataArray>
    <DataArray type="Int64" Name="offsets" format="ascii">{}</DataArray>
    </Polys></Piece></PolyData></VTKFile>"""
    sound, damaged = (text.format(n).encode() for n in (3, offset))
    ((content, found),) = read_each(SAMPLES["vtp"](tmp_path), [damaged, sound])
    assert (content, found["/triangles/0/2"]) == (sound, 2)


def test_a_plan_cut_just_before_its_patient_position_is_refused(tmp_path):
    sample = SAMPLES["beams of a plan"](tmp_path)
    whole = sample.path.read_bytes()
    assert read_each(sample, [whole[: whole.index(b"\x0a\x30\x80\x01")]]) == []


def test_every_reader_has_a_sample(tmp_path):
    tried = set()
    for name, make in SAMPLES.items():
        (tmp_path / name).mkdir()
        sample = make(tmp_path / name)
        tried |= functions_run_by(partial(sample.read, sample.path))
    assert not (odd := (functions_that("read") - tried) ^ UNTRIED.keys()), f"See SAMPLES: {odd}"


def test_a_totals_row_is_not_taken_for_a_frame(tmp_path):
    sample = SAMPLES["frames"](tmp_path)
    sample.path.write_bytes(sample.path.read_bytes() + b"Total,200.000\r\n")
    with pytest.raises(InputError, match="line 42: 'Total'"):
        sample.read(sample.path)


def test_commissioning_tables_named_in_capitals_are_all_used(tmp_path):
    sample = SAMPLES["primflu.dat"](tmp_path)
    expected = leaves(sample.read(sample.path))
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_name(path.name.upper()))
    assert leaves(sample.read(sample.path)) == expected
