"""Absurd sizes are refused before they cost memory or time."""

import os
import struct

import pytest

from anatomyrt.errors import InputError
from Testing.faults.children import capped, in_child, peak_memory_kb
from Testing.faults.samples import SAMPLES, is_noted, leaves

MAX_GROWTH_MB = 100


def outcome(sample):
    """The refusal, or else the result.

    The cap is loose, so that the reader's own check is what refuses, and not the allocator.
    """

    def read():
        before = peak_memory_kb()
        try:
            found = leaves(sample.read(sample.path))
        except InputError as error:
            found = str(error)
        return found, peak_memory_kb() - before

    ending = in_child(read, capped(megabytes=2000, cpu_seconds=3))
    assert ending.killed_by is None
    found, growth_kb = ending.value
    assert growth_kb < 1024 * MAX_GROWTH_MB
    assert not (isinstance(found, str) and "memory" in found)
    return found


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_of_ten_gigabytes(tmp_path, name):
    """Zeros follow the sound file. A reader that knows where that ends need not refuse it."""
    sample = SAMPLES[name](tmp_path)
    expected = leaves(sample.read(sample.path))
    os.truncate(sample.path, 10**10)
    try:
        found = outcome(sample)
        assert isinstance(found, str) or found == expected or is_noted(found, expected)
    finally:
        sample.path.unlink()


def samples(count):
    return struct.pack("<HHII", 0x3A, 0x10, 4, count)


def frames(count):
    return struct.pack("<HHI", 0x28, 8, len(count)) + count


def tag(element, value):
    return struct.pack("<HHIH", 0x28, element, 2, value)


@pytest.mark.parametrize(
    ("name", "sound", "absurd"),
    [
        ("nrrd", b"sizes: 8 7 6", b"sizes: 90000 90000 90000"),
        ("nrrd", b"sizes: 8 7 6", b"sizes: 600 600 600"),
        ("packed nrrd", b"sizes: 8 7 6", b"sizes: 600 600 600"),
        ("seq.nrrd", b"sizes: 4 ", b"sizes: 900000 "),
        ("packed mha", b"DimSize = 8 7 6", b"DimSize = 600 600 600"),
        ("nii", struct.pack("<4h", 3, 8, 7, 6), struct.pack("<4h", 3, 600, 600, 600)),
        ("RTDOSE", tag(0x10, 11) + tag(0x11, 13), tag(0x10, 9000) + tag(0x11, 9000)),
        ("ply", b"vertex 40", b"vertex 40000000"),
        ("vtp", b'NumberOfPoints="40"', b'NumberOfPoints="40000000"'),
        ("vtk", b"POINTS 40", b"POINTS 40000000"),
        ("npy", b"(40, 3), }      ", b"(40000000, 3), }"),
        ("stl", struct.pack("<I", 76), struct.pack("<I", 2**31)),
        ("protocol", b"fractions = 25", b"fractions = " + b"[" * 5000),
        ("machine", b"field_mm = 400", b"field_mm = " + b"[" * 5000),
        ("goals", b"CTV + 7 mm", b"(" * 5000 + b"CTV" + b")" * 5000),
        ("goals", b"CTV + 7 mm", b"CTV" + b" + GTV" * 5000),
        ("waveform", samples(40), samples(2**31)),
        ("SEG", tag(0x10, 24) + tag(0x11, 28), tag(0x10, 60000) + tag(0x11, 60000)),
        ("SEG", frames(b"3 "), frames(b"2000000000")),
        ("beam", b'"format": 1', b'"format": ' + b"[" * 500_000),
        ("case.json", b'"fractions": 28', b'"fractions": ' + b"[" * 500_000),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_small_file_that_claims_to_be_huge(tmp_path, name, sound, absurd):
    sample = SAMPLES[name](tmp_path)
    whole = sample.path.read_bytes()
    assert sound in whole
    sample.path.write_bytes(whole.replace(sound, absurd, 1))
    assert isinstance(outcome(sample), str)
