"""Finds the package's readers and writers, so that none goes without its trials."""

import ast
import sys
from pathlib import Path

import anatomyrt.io

IO = Path(anatomyrt.io.__file__).parent
CALLS = {
    "read": "read_text read_bytes read_dataset read_table dcmread load loadtxt ReadImage "
    "ReadTransform ImageFileReader",
    "write": "write_text write_bytes write_table save_as savez savez_compressed savetxt WriteImage "
    "WriteTransform",
}


def functions_that(verb):
    """Those under io/ that are named so, or make such a call."""
    found = set()
    for file in IO.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef):
                calls = [each.func for each in ast.walk(node) if isinstance(each, ast.Call)]
                names = {getattr(call, "attr", None) or getattr(call, "id", "") for call in calls}
                if node.name.startswith(f"{verb}_") or names & set(CALLS[verb].split()):
                    found.add(_name(file, node.name))
    return found


def functions_run_by(function):
    codes = set()
    sys.setprofile(lambda frame, *_: codes.add(frame.f_code))
    try:
        function()
    finally:
        sys.setprofile(None)
    return {_name(Path(c.co_filename), c.co_name) for c in codes if str(IO) in c.co_filename}


def _name(file, function):
    module = file.relative_to(IO).with_suffix("").as_posix().removesuffix("/__init__")
    return f"{module}:{function}"
