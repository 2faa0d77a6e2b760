"""How long a restore keeps the agent down, beside an `extract` of the same snapshot."""

import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict

from measuring import LASTGOOD, init, next_day, options, place_state, run, scratch, size_of

from lastgood.base.home import Home
from lastgood.session import settings_file

#: It keeps the database open and writes to it, so the state changes between the preparation and the stop.
_AGENT = """
import sqlite3, sys, time
database = sqlite3.connect(sys.argv[1], isolation_level=None)
while True:
    database.execute("UPDATE sessions SET last_day = last_day + 1 WHERE id = 1")
    time.sleep(0.5)
"""


def restore(*arguments):
    started = time.monotonic()
    done = subprocess.run([LASTGOOD, "restore", "ada", "--confirm", "ada", "--json", *arguments], capture_output=True)
    if done.returncode > 1:
        sys.exit(done.stderr.decode())
    return json.loads(done.stdout), time.monotonic() - started


def main():
    given, figures = options(__doc__).parse_args(), defaultdict(list)
    with scratch() as folder:
        place_state(given.state, root := folder / "state")
        init("ada", root, folder / "vault")
        (folder / "agent.py").write_text(_AGENT)
        pid = folder / "agent.pid"
        start = f"{sys.executable} {folder}/agent.py {root}/state.db >/dev/null 2>&1 & echo $! > {pid}"
        commands = {"start": start, "stop": f"kill $(cat {pid})"}
        settings_file.put_agent(Home.default().settings_file, "ada", {"commands": commands, "canary_watch": 0})
        run(LASTGOOD, "backup", "ada")
        subprocess.run(start, shell=True, check=True)
        try:
            for number in range(given.runs):
                figures["Extract, s"].append(run(LASTGOOD, "extract", "ada", "last-good", folder / f"out-{number}"))
                next_day(given.day, root)
                done, seconds = restore("--rollback")
                figures["Rollback: down, s"].append(done["down_seconds"])
                figures["Rollback: the whole command, s"].append(seconds)
                print({step["step"]: step["seconds"] for step in (done["preparation"], *done["steps"])}, flush=True)
            path = next(file for file in root.rglob("*.md")).relative_to(root)
            restore("--path", path, "--until", "rebuild")
            staged = root.with_name("state.lastgood") / "staging"
            figures["One file: staged, with the lists of files, MB"].append(size_of(staged) / 1e6)
            restore()
            figures["One file: down, s"].append(restore("--path", path)[0]["down_seconds"])
        finally:
            subprocess.run(commands["stop"], shell=True)
    for label, runs in figures.items():
        print(f"| {label} | {statistics.median(runs):.1f} ({min(runs):.1f} to {max(runs):.1f}) |")


if __name__ == "__main__":
    main()
