"""Draw the screenshots from the demo."""

from camera import FOLDER, as_png, as_svg, disguise, drive

from lastgood.auditor import Auditor
from lastgood.demo.incident import staged_incident


def shoot(hands, name):
    (FOLDER / f"{name}.png").write_bytes(as_png(as_svg(hands)))


async def move_to(hands, is_wanted):
    await hands.press("g")
    for _ in hands.app.view.rows.shown:
        if is_wanted(hands.app.view.rows.current):
            return
        await hands.press("j")
    raise LookupError(f"No such row is on the screen: {hands.screen}")


async def open_agent(hands, name):
    await hands.press("1")
    await move_to(hands, lambda reading: reading.agent.name == name)
    await hands.press("enter")


async def operator(hands):
    shoot(hands, "agents")
    await open_agent(hands, "quill")
    await hands.press("g")
    shoot(hands, "history")
    await open_agent(hands, "nomad")
    await hands.press("3")
    shoot(hands, "chain")
    await open_agent(hands, "ada")
    await hands.press("f")
    await move_to(hands, lambda file: file.path == "MEMORY.md")
    shoot(hands, "files")
    await hands.press("2", "p")
    await move_to(hands, lambda change: change.path == "agent.db")
    await hands.press("enter")
    shoot(hands, "compare-rows")
    await hands.press("1", "r", "c")
    await hands.type("ada")
    await hands.press("i")
    await hands.type("What do you remember?")
    shoot(hands, "restore-canary")
    await hands.press("escape", "n")
    shoot(hands, "restore-done")
    await hands.press("8", "n")
    await move_to(hands, lambda topic: topic.title.startswith("2."))
    shoot(hands, "review")


async def auditor(hands):
    await open_agent(hands, "ada")
    await hands.press("t", "9", "a", "r")
    shoot(hands, "audit-light-80x24")


if __name__ == "__main__":
    disguise()
    for old in FOLDER.glob("*.png"):
        old.unlink()
    with staged_incident() as incident:
        drive(incident.operator, operator, (120, 34), incident.story, from_launch=True)
        drive(Auditor(incident.operator.home), auditor, from_launch=True)
