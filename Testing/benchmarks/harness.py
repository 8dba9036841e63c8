"""What every benchmark shares. Each topic's module has `run(large) -> list[Timing]`."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("ANATOMYRT_DATA", ROOT.parent / "shared" / "data"))
PEER_PYTHON = ROOT / ".venv-peers" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


@dataclass(frozen=True)
class Timing:
    feature: str
    interface: str  # "Python", "command" or "panel"
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None
    note: str = ""  # Accuracy or memory, ours beside the peer's.


def timed(function, repeats=1, clock=time.perf_counter):
    """The best time of `repeats` calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = clock()
        result = function()
        seconds.append(clock() - start)
    return min(seconds), result


def command(*arguments):
    """Run `anatomyrt` as a new process: its wall time and its JSON."""
    return timed(lambda: _json_from(sys.executable, "-m", "anatomyrt", *arguments, "--json"))


def peer(script, *arguments):
    """Run Testing/benchmarks/peers/SCRIPT among the peers. Its last line of output is JSON."""
    return _json_from(PEER_PYTHON, Path(__file__).parent / "peers" / script, *arguments, tail=True)


def peak_memory_mb():
    """This process's peak resident memory."""
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def _json_from(*words, tail=False):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, cwd=ROOT)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1] if tail else done.stdout)
