"""What the benchmarks share: a scratch home, a copy of the state, and timing whole processes."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import workload

from lastgood.base import durable
from support.machine import Machine
from support.programs import eventually, free_port, is_listening
from support.sshd import Sshd

LASTGOOD = str(Path(sys.executable).with_name("lastgood"))


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--state", type=Path, help="It is copied, and needs a state.db. By default one is made up.")
    parser.add_argument("--day", help="A command that moves the folder given after it on by one day.")
    parser.add_argument("--runs", type=int, default=3)
    return parser


@contextmanager
def scratch():
    """Every program that runs meanwhile has its home and its caches there."""
    folder = Path(tempfile.mkdtemp(prefix="lastgood-bench-"))
    for name in [name for name in os.environ if name.startswith(("XDG_", "SSH_", "LASTGOOD_"))]:
        del os.environ[name]
    os.environ |= {"HOME": str(folder), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    try:
        yield folder
    finally:
        durable.remove_tree(folder)


def start_servers(folder, stack):
    """One sshd, as the hosts `near` and, with a round trip of 50 ms, `far`."""
    server, port = Sshd(Machine(folder / "far")), free_port()
    stack.callback(server.stop)
    link = subprocess.Popen(
        [sys.executable, Path(__file__).with_name("slow_link.py"), str(port), str(server.port), "0.025"]
    )
    stack.callback(link.kill)
    eventually(lambda: is_listening(port))
    for alias, at in (("near", server.port), ("far", port)):
        known = f"UserKnownHostsFile {folder}/.ssh/known_hosts"
        server.introduce(Machine(folder), alias, known, f"IdentityFile {folder}/.ssh/{alias}", port=at)


def place_state(given, root, scale=1.0):
    shutil.copytree(given, root) if given else workload.make(root, scale)


def next_day(command, root):
    subprocess.run([*shlex.split(command), root], check=True) if command else workload.day(root)


def run(*command, statuses=(0,)):
    """Seconds until it has ended. What earlier runs have written is flushed first."""
    os.sync()
    started = time.perf_counter()
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode not in statuses:
        sys.exit(f"{command} exited {done.returncode}: {done.stdout}{done.stderr}")
    return seconds


def memory_of(process):
    """Resident megabytes of a process and all below it. What they share counts once for each."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_info().rss
    return total / 1e6


def run_watched(*command):
    """Seconds, and the peak of its memory. Watching costs a little time."""
    os.sync()
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([*map(str, command)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, memory_of(process))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{command} exited {process.returncode}")
    return time.perf_counter() - started, peak


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def init(name, root, vault):
    run(LASTGOOD, "init", name, "--root", root, "--vault", vault, "--kit", Path.home() / f"{name}.kit")
