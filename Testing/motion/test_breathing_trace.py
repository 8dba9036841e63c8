"""A trace's regularity, and whether its scanned breaths were typical, in every format."""

import numpy as np
import pytest
from pydicom import Dataset, uid

from anatomyrt.errors import InputError
from anatomyrt.io.dicom.export.study import item, save
from anatomyrt.motion.management.breathing import Breaths, breathing_notes
from anatomyrt.workflows.motion.check import TraceOptions, read_breathing
from anatomyrt.workflows.motion.strategies import strategy_basis

TIMES = np.arange(0, 120, 0.04)


def breathing(depths=8.0, times=TIMES):
    """Breaths of 4 s that rest at exhale, which they reach at whole multiples of that."""
    return depths * np.sin(np.pi * times / 4) ** 4


def summary(path, **options):
    return read_breathing(path, TraceOptions(**options)).breaths.summary()


def waveform(path, channels, sop_class=uid.MultichannelRespiratoryWaveformStorage):
    """`channels` are stored values by source code, in hundredths of a millimetre."""
    definitions = [
        item(
            ChannelSourceSequence=[item(CodeValue=source, CodingSchemeDesignator="DCM")],
            ChannelSensitivity=0.01,
            ChannelSensitivityUnitsSequence=[item(CodeValue="mm")],
        )
        for source in channels
    ]
    group = item(
        NumberOfWaveformChannels=len(channels),
        NumberOfWaveformSamples=len(next(iter(channels.values()))),
        SamplingFrequency=25,
        ChannelDefinitionSequence=definitions,
        WaveformBitsAllocated=16,
        WaveformSampleInterpretation="SS",
    )
    group.add_new("WaveformPaddingValue", "OW", np.int16(-32768).tobytes())
    group.add_new("WaveformData", "OW", np.array([*channels.values()], "<i2").T.tobytes())
    dataset = Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = sop_class, "2.25.1"
    dataset.WaveformSequence = [group]
    save(path, dataset)
    return path


@pytest.mark.parametrize("sign", [1, -1])
def test_period_depth_and_drift_whichever_way_is_up(sign):
    noise = np.random.default_rng(0).normal(0, 0.05, len(TIMES))
    found = Breaths.of(TIMES + 500, sign * (breathing() + TIMES / 120 + noise) + 40).summary()
    assert (found.breaths, found.regular, found.typical) == (29, "passed", "not judged")
    assert (found.period_s, found.depth) == pytest.approx((4, 8), rel=0.01)
    assert found.drift_per_minute == pytest.approx(0.5, abs=0.03)


def test_uneven_depths_are_irregular():
    found = Breaths.of(TIMES, breathing(np.where(TIMES // 4 % 2, 12, 6))).summary()
    assert found.depth_cv == pytest.approx(1 / 3, abs=0.02)
    assert "irregular" in breathing_notes(found)[0]


@pytest.mark.parametrize(("depth", "verdict"), [(8.0, "passed"), (5.0, "failed")])
@pytest.mark.parametrize("off", [0, 1])
def test_rpm_marks_say_which_breaths_were_scanned(tmp_path, depth, verdict, off):
    on = (TIMES >= 40) & (TIMES < 64)
    rows = zip(breathing(np.where(on, depth, 8)), TIMES, on ^ off, strict=True)
    header = "Data_layout=amplitude,phase,timestamp,validflag,ttlin,mark,ttlout\nScale_factor=10"
    data = "".join(f"{-mm / 10:.4f},0,{round(1000 * s)},0,{ttl},,0\n" for mm, s, ttl in rows)
    (path := tmp_path / "a.vxp").write_text(f"[Header]\n{header}\n[Data]\n{data}")
    found = summary(path)
    assert (found.typical, found.unit) == (verdict, "mm")
    assert found.scanned_depth_ratio == pytest.approx(depth / 8, rel=0.01)
    assert summary(path, scanned_s=(80, 110)).typical == "passed"
    with pytest.raises(InputError, match="not within the trace's 120 s"):
        summary(path, scanned_s=(200, 300))


def test_a_tables_column_of_phases_is_not_taken_for_the_depth(tmp_path):
    rows = np.column_stack([TIMES, breathing(np.where(TIMES // 4 % 2, 12, 6)), TIMES % 4 * 25])
    path = tmp_path / "a.csv"
    np.savetxt(path, rows, "%.3f", ",", header="time_s,amplitude,Phase (%)", comments="")
    recording = read_breathing(path, TraceOptions())
    found = recording.breaths.summary()
    assert (found.depth, found.regular) == (pytest.approx(9, abs=0.2), "failed")
    assert "column amplitude" in recording.notes[-1]


def test_a_sigh_during_the_scan_is_named():
    values = breathing(np.where(TIMES // 4 == 12, 20, 8))
    found = Breaths.of(TIMES, values, scanning=(TIMES > 30) & (TIMES < 70)).summary()
    assert found.odd_breaths_s == pytest.approx([50], abs=0.1)


def test_a_dicom_waveform_gives_its_belt_and_not_its_airflow_or_padding(tmp_path):
    belt = np.where((TIMES > 31) & (TIMES < 37), -32768, 100 * breathing())
    flow = 3000 * np.sin(TIMES)
    found = summary(waveform(tmp_path / "RESP0001", {"130421": flow, "130428": belt}))
    assert (found.breaths, found.unit) == (27, "mm")
    assert (found.period_s, found.depth) == pytest.approx((4, 8), rel=0.01)
    with pytest.raises(InputError, match="no waveform of the breath's depth"):
        summary(waveform(tmp_path / "flow.dcm", {"130421": flow}))
    whole = waveform(tmp_path / "a.dcm", {"109117": belt}, uid.RespiratoryWaveformStorage)
    assert summary(whole).breaths == 27
    whole.write_bytes(whole.read_bytes()[:-900])
    with pytest.raises(InputError, match="cut short"):
        summary(whole)


@pytest.mark.parametrize("values", [np.zeros(3000), np.full(3000, 7.3), breathing()[:200], [1.0]])
def test_too_few_breaths_are_refused(values):
    with pytest.raises(InputError, match="fewer than 3 whole breaths"):
        Breaths.of(TIMES[: len(values)], np.array(values))


@pytest.mark.parametrize(("sign", "inhale"), [(1, "up"), (-1, "down")])
def test_a_vxp_that_rests_at_inhale_is_questioned_and_the_answer_is_about_its_numbers(
    tmp_path, sign, inhale
):
    rows = zip(sign * breathing() / 10, TIMES, strict=True)
    data = "".join(f"{cm:.4f},0,{round(1000 * s)},0\n" for cm, s in rows)
    (path := tmp_path / "a.vxp").write_text(f"Scale_factor=10\n[Data]\n{data}")
    unasked = read_breathing(path, TraceOptions())
    assert ("upside down" in unasked.notes[0]) == unasked.sign_in_doubt == (sign == 1)
    if sign == 1:
        with pytest.raises(InputError, match=r"upside down.*`inhale`"):
            strategy_basis(tmp_path, trace=path)
    told = read_breathing(path, TraceOptions(inhale=inhale))
    assert not told.sign_in_doubt
    assert told.breaths.values == pytest.approx(breathing()[:-1], abs=0.05)


@pytest.mark.parametrize("gap", ["", "NaN"])
def test_a_missing_value_is_a_lost_sample(tmp_path, gap):
    cells = [
        gap if 51.02 < s < 53.02 else f"{mm:.3f}"
        for s, mm in zip(TIMES, breathing() - 4, strict=True)
    ]
    rows = "".join(f"{s:.2f},{cell}\n" for s, cell in zip(TIMES, cells, strict=True))
    (path := tmp_path / "a.csv").write_text(f"time_s,amplitude\n{rows}")
    recording = read_breathing(path, TraceOptions())
    found = recording.breaths.summary()
    assert (found.period_s, found.depth) == pytest.approx((4, 8), rel=0.01)
    assert (found.breaths, recording.notes) == (
        28,
        ["50 row(s) lack a value, and count as lost samples."],
    )
