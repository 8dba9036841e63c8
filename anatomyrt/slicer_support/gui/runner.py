"""Runs a workflow in a process of its own, so that Slicer stays responsive."""

import json
import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import qt
from slicer.i18n import tr as _

import anatomyrt
from anatomyrt.errors import Problem
from anatomyrt.progress import Progress
from anatomyrt.results import from_json
from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.logic.jobs import Call

TIDY_UP_MS = 1500
"""How long a cancelled worker has to remove its partial files before it is killed."""
TURN_MS = 10


class JobRunner:
    """One call at a time. Exactly one of `done` and `failed` follows, unless it is cancelled."""

    def __init__(self) -> None:
        self.running = False
        self._process = qt.QProcess()
        # `-m` searches the working folder first, which finds this very copy of the package.
        self._process.setWorkingDirectory(str(Path(anatomyrt.__file__).parents[1]))
        self._process.connect("readyReadStandardOutput()", self._read)
        self._process.finished.connect(self._finish)
        self._turn = qt.QTimer()
        self._turn.setSingleShot(True)
        self._turn.connect("timeout()", lambda: self._deferred())

    def start(
        self,
        call: Call,
        progress: Progress,
        done: Callable[[Any], None],
        failed: Callable[[Problem], None],
        received: Callable[[Any], None] = lambda item: None,
    ) -> None:
        """`done` gets the result as JSON, and `received` each item of a workflow that yields."""
        self.cancel()
        self._progress, self._done, self._failed = progress, done, failed
        self._received, self._unread = received, b""
        self._outcome: dict[str, Any] = {}
        text = json.dumps(call.request())
        self._request = Path(tempfile.mkdtemp(prefix="anatomyrt-job-")) / "request.json"
        self._request.write_text(text, encoding="utf-8")
        self.running = True
        python = desktop.python_executable()
        self._process.start(python, ["-m", "anatomyrt.worker", str(self._request)])
        if not self._process.waitForStarted():
            self._release()
            cause = self._process.errorString()
            text = _("{python} did not start ({cause}): reinstall Slicer.")
            failed(Problem(text.format(python=python, cause=cause)))

    def defer(self, action: Callable[[], None]) -> None:
        """Act once Slicer has had a turn to draw and take input, unless cancelled by then."""
        self._deferred = action
        self._turn.start(TURN_MS)

    def cancel(self) -> None:
        self._turn.stop()
        if not self.running:
            return
        self._release()
        if not self._process.waitForFinished(TIDY_UP_MS):
            self._process.kill()
            self._process.waitForFinished()

    def _release(self) -> None:
        """The worker stops when its request is gone. A kill would reach only its launcher."""
        self.running = False
        shutil.rmtree(self._request.parent, ignore_errors=True)

    def _read(self) -> None:
        received = self._process.readAllStandardOutput().data()
        *lines, self._unread = (self._unread + received).split(b"\n")
        for line in lines:
            if not self.running or not line.startswith(b'{"'):  # Native libraries print here too.
                continue
            message = json.loads(line)
            if "progress" in message:
                self._progress(message["progress"], message["message"])
            elif "item" in message:
                self._received(message["item"])
            else:
                self._outcome = message

    def _finish(self, exit_code: int, *status: Any) -> None:
        self._read()
        log = self._process.readAllStandardError().data().decode("utf-8", "replace")
        if not self.running:
            return
        self._release()
        if log:
            logging.getLogger(__name__).info(log)
        if "result" in self._outcome:
            self._done(self._outcome["result"])
        elif "problem" in self._outcome:
            self._failed(from_json(Problem, self._outcome["problem"]))
        else:
            text = _(
                "The job stopped early (exit code {code}), perhaps for lack of memory: close "
                "other programs and try again. Slicer's log has the details."
            )
            self._failed(Problem(text.format(code=exit_code)))
