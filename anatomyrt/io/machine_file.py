"""Machines in and out of their files."""

from pathlib import Path

from pydicom.misc import is_dicom

from anatomyrt.dose.engine.machines import BUILT_IN, Machine, built_in_machine
from anatomyrt.errors import InputError
from anatomyrt.io.dicom.machine import machine_of_plan
from anatomyrt.io.text_files import require_at_most

MAX_FILE_MB = 1  # A machine's file holds about 2 kB.


def read_machine(source: str | Path) -> Machine:
    """A built-in machine by its name, a file from `beam machine`, or an RT Plan."""
    if str(source).lower() in BUILT_IN:
        return built_in_machine(str(source).lower())
    path = Path(source)
    if not path.is_file():
        raise InputError(
            f"There is no machine {path.name}: name {', '.join(BUILT_IN)} or a machine's file."
        )
    if path.suffix.lower() == ".dcm" or is_dicom(path):
        return machine_of_plan(path)
    require_at_most(path, MAX_FILE_MB)
    try:
        return Machine.from_toml(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name} is not UTF-8 text: save it as UTF-8.") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path.name} is not a machine ({error}): correct it, or make one with beam machine."
        ) from error


def write_machine(path: Path, machine: Machine) -> None:
    path.write_text(machine.to_toml(), encoding="utf-8")
