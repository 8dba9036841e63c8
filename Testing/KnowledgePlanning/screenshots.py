"""The pictures of docs/guide/ and the README."""

from Testing.host.checks import errors
from Testing.KnowledgePlanning.small_clinic import CHECKING, KEEPING, write_too_hot


def take(host, folder):
    panel = host.open("KnowledgePlanning")
    host.run("load_sample")
    host.click_row("matches", 1)
    host.enter("reason", "Bladder far fuller")
    host.press("matches", "R")
    host.click_row("matches", 0)
    host.screenshot(folder / "KnowledgePlanning.png")
    host.run("optimise")
    host.enter("structure", "All DVHs")
    host.screenshot(folder / "KnowledgePlanning-plan.png")
    host.enter("task", CHECKING)
    write_too_hot(panel.logic.patient.current.path, hot := host.application.home / "too hot")
    panel.logic.load_patient(hot)
    host.run("check")
    host.click_row("hotter", 0)
    host.enter("structure", "Femur_Head_L")
    host.screenshot(folder / "KnowledgePlanning-check.png")
    host.enter("task", KEEPING)
    host.click_row("cases", 2)
    host.enter("structure", "All DVHs")
    host.screenshot(folder / "KnowledgePlanning-library.png")
    host.edit_cell("protocol_rows", 1, 1, "V90% >= 99 Gy")
    host.screenshot(folder / "KnowledgePlanning-goals.png")
    assert host.tints("protocol_rows").count("bad") == 1 and not errors(panel)
