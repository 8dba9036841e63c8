import numpy as np
import pytest

from anatomyrt.errors import InputError
from anatomyrt.io.recordings.traces import read_signal, read_trace
from anatomyrt.io.tables import read_table

HEADER = "[Header]\nCRC=1\nVersion={}\n{}Patient_ID=Müller\nScale_factor=10.0\n[Data]\n"
LAYOUT = "Data_layout=amplitude,phase,timestamp,validflag,ttlin,mark,ttlout\n"


def recording(path, version="1.6", flags=None, count=1200):
    """A 4 s breath of 8 mm from inhale, as RPM stores it: in cm, and lowest at inhale."""
    rows = []
    for n in range(count):
        flag = (flags or {}).get(n, 0)
        cm = 99 if flag == -1 else -12 - 0.4 * np.cos(n * np.pi / 50)
        mark = {0: "Z", 50: "P"}.get(n % 100, "") + (",0" if version == "1.6" else "")
        rows.append(f"{cm:.4f},{n % 100 * np.pi / 50:.4f},{111000 + 40 * n},{flag},1,{mark}\n")
    header = HEADER.format(version, LAYOUT if version == "1.6" else "")
    path.write_text(header + "".join(rows), "cp1252", newline="\r\n")
    return path


@pytest.mark.parametrize("version", ["1.5", "1.6"])
def test_seconds_and_millimetres_with_inhale_up(tmp_path, version):
    times, values = read_signal(recording(tmp_path / "a.VXP", version, {7: -1, 8: -2}))
    assert times[:9] == pytest.approx(111 + 0.04 * np.array([0, 1, 2, 3, 4, 5, 6, 8, 9]))
    assert values == pytest.approx(120 + 4 * np.cos((times - 111) * np.pi / 2), abs=1e-3)


def test_a_recording_that_a_spreadsheet_padded_with_commas(tmp_path):
    path = recording(tmp_path / "a.vxp", count=50)
    clean = read_trace(path)
    lines = path.read_bytes().splitlines()
    path.write_bytes(b"".join(line + b"," * (6 - line.count(b",")) + b"\r\n" for line in lines))
    padded = read_trace(path)
    assert (padded.values.tolist(), padded.patient_id) == (clean.values.tolist(), "Müller")


def test_a_forecast_passes_over_lost_samples(tmp_path, cli):
    trace = recording(tmp_path / "a.vxp", flags={0: -1, 900: -1})
    result = cli("motion", "forecast", trace, "--horizon-ms", 400, "-o", tmp_path / "f.csv")
    assert (result["rows"], result["columns"]) == (1200, ["amplitude_mm"])
    assert result["error_ratio"] < 0.1
    assert read_table(tmp_path / "f.csv").text("amplitude_mm")[0] == ""
    assert "input" in cli.error("motion", "forecast", trace, "--horizon-ms", 400, "-o", trace)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Scale_factor=10.0", "", "Scale_factor"),
        (",111080,", ",5,", "line 10: the time goes back"),
        ("-12.4000,", "-12,4000,", "line 8: there are too many values"),
    ],
)
def test_a_damaged_recording_is_refused(tmp_path, old, new, message):
    path = recording(tmp_path / "a.vxp", count=50)
    path.write_text(path.read_text("cp1252").replace(old, new), "cp1252")
    with pytest.raises(InputError, match=message):
        read_trace(path)
