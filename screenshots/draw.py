"""Draw the screenshots from the real demo. Needs rsvg-convert and the font DejaVu Sans Mono."""

import os
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
sys.path.insert(0, str(FOLDER.parent / "tests"))

from lastgood.auditor import Auditor  # noqa: E402
from lastgood.demo.incident import staged_incident  # noqa: E402
from support.console import drive  # noqa: E402

WIDE = (110, 32)


def shoot(hands, name):
    svg = hands.app.export_screenshot(title="lastgood").replace("<svg ", '<svg xml:space="preserve" ', 1)
    # At this size the font's cells are exactly as wide as those that the export assumes.
    font = "font-family: DejaVu Sans Mono; font-size: 20.26px"
    svg = re.sub(r"font-family: Fira Code, monospace;\s*font-size: 20px", font, svg)
    subprocess.run(["rsvg-convert", "--output", FOLDER / f"{name}.png"], input=svg.encode(), check=True)


async def on_call(hands):
    shoot(hands, "agents")
    await hands.press("enter")
    shoot(hands, "history")
    await hands.press("l")
    shoot(hands, "compare-with-live")
    await hands.press("2", "p", "j", "enter")
    shoot(hands, "compare-rows")
    await hands.press("2", "F")
    await hands.type("drafts/")
    shoot(hands, "find")
    await hands.press("3")
    shoot(hands, "chain")
    await hands.press("1", "r")
    shoot(hands, "restore-plan")
    await hands.press("c")
    shoot(hands, "restore-confirm")
    await hands.type("demo")
    shoot(hands, "restore-canary")
    await hands.open("Held")
    await hands.press("A")
    shoot(hands, "held-work")
    await hands.press("5", "n")
    await hands.open("World")
    shoot(hands, "world")
    await hands.press("4")
    shoot(hands, "quarantine")
    await hands.press("8", "n", "G", "k", "k", "k", "k", "k")
    shoot(hands, "review")
    await hands.press("S")
    await hands.type("The restore went as planned.")


async def audit(hands):
    await hands.press("t", "9")
    shoot(hands, "audit-light-80x24")


if __name__ == "__main__":
    # The pictures show where the interpreter lies.
    os.environ["PATH"] = os.defpath
    for old in FOLDER.glob("*.png"):
        old.unlink()
    with staged_incident() as incident:
        drive(incident.operator, on_call, WIDE, incident.story, from_launch=True)
        drive(Auditor(incident.operator.home), audit)
