"""Pictures of the real console. It needs rsvg-convert and the font DejaVu Sans Mono."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
sys.path.insert(0, str(FOLDER.parent / "tests"))

from lastgood.session import audit_log  # noqa: E402
from support.console import drive  # noqa: E402

__all__ = ["FOLDER", "as_png", "as_svg", "disguise", "drive"]


def disguise():
    """Keep the name and the paths of whoever draws out of the pictures."""
    os.environ["PATH"] = os.defpath
    audit_log.user_name = lambda: "dana"
    socket.gethostname = lambda: "laptop"


def as_svg(hands):
    svg = hands.app.export_screenshot(title="lastgood").replace("<svg ", '<svg xml:space="preserve" ', 1)
    # At this size the font's cells are exactly as wide as those that the export assumes.
    font = "font-family: DejaVu Sans Mono; font-size: 20.26px"
    return re.sub(r"font-family: Fira Code, monospace;\s*font-size: 20px", font, svg)


def as_png(svg, *options):
    return subprocess.run(["rsvg-convert", *options], input=svg.encode(), stdout=subprocess.PIPE, check=True).stdout
