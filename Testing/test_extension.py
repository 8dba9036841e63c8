"""The extension's CMake files, run against a Slicer package that only copies what it is given."""

import ast
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = ("MotionTracking", "KnowledgePlanning")
SLICER_CONFIG = """
foreach(hook USE_FILE EXTENSION_GENERATE_CONFIG EXTENSION_CPACK)
  set(Slicer_${hook} "${CMAKE_CURRENT_LIST_DIR}/empty.cmake")
endforeach()
macro(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MY "WITH_GENERIC_TESTS" "NAME" "SCRIPTS;RESOURCES" ${ARGN})
  foreach(file ${MY_SCRIPTS} ${MY_RESOURCES})
    configure_file(${file} "${CMAKE_BINARY_DIR}/installed/${file}" COPYONLY)
  endforeach()
endmacro()
"""


def files_under(folder, root):
    files = (p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return {path.relative_to(root).as_posix() for path in files}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    if not shutil.which("cmake"):
        pytest.skip("CMake is not installed.")
    build = tmp_path_factory.mktemp("build")
    (build / "SlicerConfig.cmake").write_text(SLICER_CONFIG, encoding="utf-8")
    (build / "empty.cmake").touch()
    subprocess.run(["cmake", "-S", ROOT, "-B", build, f"-DSlicer_DIR={build}"], check=True)
    return build / "installed"


def test_every_file_of_the_package_and_modules_is_packaged(installed):
    folders = ("anatomyrt", "docs", "Resources/Screenshots")
    expected = {file for folder in folders for file in files_under(ROOT / folder, ROOT)}
    for module in MODULES:
        expected |= files_under(ROOT / module, ROOT / module) - {"CMakeLists.txt"}
    assert files_under(installed, installed) == expected


def test_only_entry_files_lie_where_slicer_looks_for_modules(installed):
    assert {path.stem for path in installed.glob("*.py")} == set(MODULES)
    assert {path.stem for path in installed.glob("Resources/Icons/*")} == set(MODULES)


def test_installed_worker_finds_its_own_package_and_data(installed):
    script = (
        "from anatomyrt.io import protocol_file as p; p.read_protocol('cervix'); print(p.__file__)"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=installed, capture_output=True)
    assert Path(run.stdout.decode().strip()).is_relative_to(installed)


def test_index_entry_and_the_urls_that_the_index_reads_as_text_agree():
    entry = json.loads((ROOT / "Resources/AnatomyRT.json").read_bytes())
    assert {"$schema", "category", "scm_url"} <= entry.keys()
    repository = re.fullmatch(r"https://github.com/(.+/SlicerAnatomyRT).git", entry["scm_url"])[1]
    cmake = (ROOT / "CMakeLists.txt").read_text(encoding="utf-8")
    values = dict(re.findall(r'^set\(EXTENSION_(\w+) "([^"]+)"\)', cmake, re.MULTILINE))
    assert values["HOMEPAGE"] == f"https://github.com/{repository}"
    raw = f"https://raw.githubusercontent.com/{repository}/{entry['scm_revision']}/"
    for url in (values["ICONURL"], *values["SCREENSHOTURLS"].split()):
        assert (ROOT / url.removeprefix(raw)).is_file()
    assert (values["DEPENDS"], entry["build_dependencies"]) == ("NA", [])


@pytest.mark.parametrize("module", MODULES)
def test_dropping_the_folder_on_slicer_finds_the_module(module):
    """The Extension Wizard parses the entry file, and wants this very name among the bases."""
    tree = ast.parse((ROOT / module / f"{module}.py").read_bytes())
    (found,) = [node for node in tree.body if getattr(node, "name", "") == module]
    assert "ScriptedLoadableModule" in [base.id for base in found.bases]
