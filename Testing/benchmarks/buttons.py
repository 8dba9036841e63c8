"""Times a panel's buttons in the test host, from the click until the result is in the scene.

Seconds are the processor's, for the panel and its workers together. Rendering is left out.
"""

import os
import tempfile
import time
from functools import cache, partial
from pathlib import Path

from Testing.benchmarks.harness import Timing
from Testing.host.application import Application, provide_imports
from Testing.host.checks import errors
from Testing.host.driver import Host


@cache
def _application():
    """One for each process, with its home folder."""
    provide_imports()
    home = tempfile.TemporaryDirectory()
    return Application(Path(home.name)), home


def worker_seconds():
    """Of the workers that have ended."""
    spent = os.times()
    return spent.children_user + spent.children_system


def _processor_seconds():
    return time.process_time() + worker_seconds()


class ButtonTimer:
    def __init__(self, module, size):
        self.host, self.size, self.timings = Host(_application()[0]), size, []
        self.panel = self.host.open(module)

    def press(self, *keys):
        for key in keys:
            button = self.host.widget(key)
            self.host.reveal(key)
            assert button.enabled, f"{key} is disabled."
            self.time(f"{button.text} ({key})", button.click)

    def select(self, table, row):
        self.host.reveal(table)
        self.time(f"A row of {table}", partial(self.host.click_row, table, row))

    def choose(self, key, value):
        self.host.reveal(key)
        self.time(f"{value} ({key})", partial(self.host.enter, key, value))

    def time(self, name, action):
        """The longest pause is the longest turn of the event loop."""
        start, pauses = _processor_seconds(), []
        while len(pauses) < 2 or self.panel.busy:
            before = time.process_time()
            action()
            pauses.append(time.process_time() - before)
            action = self.host.settle
            time.sleep(0.02)
        seconds, note = _processor_seconds() - start, f"longest pause {max(pauses):.2f} s"
        assert not errors(self.panel), errors(self.panel)
        self.timings.append(Timing(f"{name}, {self.size}", "panel", seconds, note=note))

    def finish(self):
        self.host.finish()
        return self.timings
