"""Runs a function in a fork of this process, where it can be killed, starved or capped."""

import multiprocessing
import os
import signal
import sys
import traceback
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import pytest

from anatomyrt.errors import InputError

if sys.platform != "linux":
    pytest.skip("Faults are injected through Linux's fork and limits.", allow_module_level=True)

import resource

FILE_CHANGES = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")


@dataclass(frozen=True)
class Ending:
    value: Any = None
    refusal: str | None = None
    killed_by: int | None = None


def in_child(function, prepare=lambda: None):
    """Any exception but an InputError fails the test."""
    reader, writer = multiprocessing.Pipe(duplex=False)

    def run():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        prepare()
        try:
            writer.send(Ending(function()))
        except InputError as error:
            writer.send(Ending(refusal=str(error)))
        except BaseException:
            writer.send(traceback.format_exc())
        os._exit(0)

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    writer.close()
    try:
        ending = reader.recv()
    except EOFError:
        ending = None
    child.join()
    assert not isinstance(ending, str), ending
    return ending or Ending(killed_by=-child.exitcode)


def killed_after(seconds):
    """The alarm's default action ends the process at once, even inside native code."""

    def prepare():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, seconds)

    return prepare


def on_each_step(function, folder):
    """Calls it just before each open, rename and deletion under `folder`."""

    def hook(event, arguments):
        if event in FILE_CHANGES and str(folder) in str(arguments[0]):
            function()

    return lambda: sys.addaudithook(hook)


def killed_at_step(step, folder):
    steps = count()
    return on_each_step(lambda: next(steps) == step and signal.raise_signal(signal.SIGKILL), folder)


def with_room_for(size, fatal=False):
    """A write past `size` bytes of any file fails, as on a full disk, or else kills."""

    def prepare():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if fatal else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return prepare


def capped(megabytes, cpu_seconds):
    """On top of the memory that the process has already."""

    def prepare():
        pages = int(Path("/proc/self/statm").read_bytes().split()[0])
        most = pages * resource.getpagesize() + megabytes * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))

    return prepare


def peak_memory_kb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
