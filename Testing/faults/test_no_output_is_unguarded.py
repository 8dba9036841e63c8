"""Every command that writes, found from the command tree, so a new one is covered at once."""

import click
import pytest

from anatomyrt.cli.main import main

HER_FILES = ["report.html", "RS.dcm", "match.json", "4dct/ct_00.nrrd"]
HER_FILES += ["pelvis_000/RS.dcm", "motion/phantom/4dct/ct_00.nrrd"]
VALUES = {"phase": "0", "gy_per_mu": "0.01", "horizon_ms": "100", "source": "cervix"}
VALUES |= {"library": "cervix"}


def commands(group=main, words=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, (*words, name))
        elif any(parameter.name == "output" for parameter in command.params):
            yield " ".join((*words, name)), command


COMMANDS = dict(commands())
del COMMANDS["plan predict"]  # Its folders are named by case id: see test_predicted_dose.py.


def required(command, nonsense):
    """Inputs that cannot be read, so that only a check before the work gives the right refusal."""
    for parameter in command.params:
        if parameter.required and parameter.name != "output":
            yield from parameter.opts[:1] if isinstance(parameter, click.Option) else ()
            if isinstance(parameter.type, click.Path):
                yield nonsense if parameter.type.file_okay else nonsense.parent
            else:
                yield VALUES.get(parameter.name) or parameter.type.choices[0]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_refuses_to_replace_her_files_before_it_reads_anything(cli, tmp_path, name):
    nonsense, hers = tmp_path / "in" / "nonsense.ply", tmp_path / "hers"
    files = [hers / file for file in (*HER_FILES, "file.seg.nrrd", "file.ply")]
    for file in (nonsense, *files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("her work")
    (output,) = (p for p in COMMANDS[name].params if p.name == "output")
    destination = hers if output.type.dir_okay else files[-1 if "register" in name else -2]

    error = cli.error(*name.split(), *required(COMMANDS[name], nonsense), "-o", destination)
    assert "not replaced" in error
    assert {file.read_text() for file in hers.rglob("*") if file.is_file()} == {"her work"}
