"""Stops an agent that has no supervisor. Only a process that holds the state and has its command line is signalled."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from lastgood.recovery.holders import find_holders
from lastgood.state.places import Places


def matching(root: Path, pattern: str) -> list[psutil.Process]:
    found = []
    for holder in find_holders(Places(root)).found:
        with suppress(psutil.Error):
            process = psutil.Process(holder.pid)
            if re.search(pattern, " ".join(process.cmdline())):
                found.append(process)
    return found


if __name__ == "__main__":
    # Here the pattern is on a command line too, but this process and its parents count only with a file open.
    for one in matching(Path(os.environ["LASTGOOD_ROOT"]), sys.argv[1]):
        with suppress(psutil.NoSuchProcess):
            one.terminate()
            print(f"Asked process {one.pid} to end.")
