"""Stops an agent that has no supervisor. Only a process that holds the state and has its command line is signalled."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from lastgood.base import open_files


def matching(root: Path, pattern: str) -> list[psutil.Process]:
    named = [process for process in psutil.process_iter() if _is_named(process, pattern)]
    if all(_has_a_file_open(process, root) for process in named):
        return named
    # The full search also knows working folders and locks, and takes long to load.
    from lastgood.state.places import Places
    from lastgood.state.state_users import find_holders

    holding = {holder.pid for holder in find_holders(Places(root)).found}
    return [process for process in named if process.pid in holding]


def _is_named(process: psutil.Process, pattern: str) -> bool:
    """The pattern itself stands on the command line of this process and its shell."""
    with suppress(psutil.Error):
        command_line = " ".join(process.cmdline())
        return "lastgood.runtimes.plain_process" not in command_line and bool(re.search(pattern, command_line))
    return False


def _has_a_file_open(process: psutil.Process, root: Path) -> bool:
    with suppress(psutil.Error, OSError):
        return any(path.startswith(f"{root}/") for path in open_files.of_process(process.pid))
    return False


if __name__ == "__main__":
    # Here the pattern is on a command line too, but this process and its parents count only with a file open.
    for agent in matching(Path(os.environ["LASTGOOD_ROOT"]), sys.argv[1]):
        with suppress(psutil.NoSuchProcess):
            agent.terminate()
            print(f"Asked process {agent.pid} to end.")
