"""lastgood beside restic and Borg, in turn, as whole processes with their default settings."""

import itertools
import os
import shutil
import statistics
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from measuring import LASTGOOD, init, next_day, options, place_state, run, scratch, size_of, start_servers

_NAMES = (f"run-{number}" for number in itertools.count())


class Lastgood:
    def __init__(self, root, store, host=None):
        self.store, self._name = store, next(_NAMES)
        init(self._name, root, f"ssh://{host}{store}" if host else store)

    def back_up(self):
        return run(LASTGOOD, "backup", self._name)

    def extract(self, destination):
        return run(LASTGOOD, "extract", self._name, "latest", destination)


class Other:
    """As a careful user would: the database is copied by sqlite3, and that copy is saved in its place."""

    def __init__(self, root, store):
        self.store, self._root, self._copy = store, root, Path.home() / "copy/state.db"
        self._copy.parent.mkdir(exist_ok=True)

    def back_up(self):
        self._copy.unlink(missing_ok=True)
        return run("sqlite3", self._root / "state.db", f".backup '{self._copy}'") + self._save()


class Restic(Other):
    def __init__(self, root, store, host=None):
        super().__init__(root, store)
        self._restic = ["restic", "--repo", f"sftp:{host}:{store}" if host else store]
        if host:
            self._restic += ["--option", f"sftp.args=-F {Path.home()}/.ssh/config"]
        run(*self._restic, "init")

    def _save(self):
        return run(*self._restic, "backup", self._root, self._copy, "--exclude", f"{self._root}/state.db*")

    def extract(self, destination):
        return run(*self._restic, "restore", "latest", "--target", destination)


class Borg(Other):
    def __init__(self, root, store):
        super().__init__(root, store)
        run("borg", "init", "--encryption=repokey", store)

    def _save(self):
        self._archive = f"{self.store}::{next(_NAMES)}"
        return run("borg", "create", self._archive, self._root, self._copy, "--exclude", f"{self._root}/state.db*")

    def extract(self, destination):
        destination.mkdir()
        return run("sh", "-c", 'cd "$1" && exec borg extract "$2"', "sh", destination, self._archive)


def first_backup_and_extract(kinds, folder, root, figures, label, *host):
    tools = [kind(root, folder / f"store-{kind.__name__}", *host) for kind in kinds]
    for tool in tools:
        figures[f"First backup{label}, s"][type(tool).__name__].append(tool.back_up())
    for tool in tools:
        figures[f"Extract{label}, s"][type(tool).__name__].append(tool.extract(folder / f"out-{next(_NAMES)}"))
    return tools


def local_round(kinds, folder, root, figures, day):
    tools = first_backup_and_extract(kinds, folder, root, figures, "")
    next_day(day, root)
    for tool in tools:
        name, before = type(tool).__name__, size_of(tool.store)
        figures["Vault after the first backup, MB"][name].append(before / 1e6)
        figures["Next day's backup, s"][name].append(tool.back_up())
        figures["Next day's bytes sent, MB"][name].append((size_of(tool.store) - before) / 1e6)


def print_table(figures):
    print("| Median (lowest to highest) | lastgood | restic | Borg | Ratio to restic |\n|---|---|---|---|---|")
    for label, runs in figures.items():
        cells = [
            f"{statistics.median(runs[name]):.1f} ({min(runs[name]):.1f} to {max(runs[name]):.1f})"
            if runs[name]
            else ""
            for name in ("Lastgood", "Restic", "Borg")
        ]
        ratio = statistics.median(runs["Lastgood"]) / statistics.median(runs["Restic"])
        print(f"| {label} | {' | '.join(cells)} | {ratio:.3f} |", flush=True)


def main():
    parser = options(__doc__)
    parser.add_argument("--local", action="store_true", help="Leave SSH out.")
    given, figures = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    for program in ("restic", "borg", "sqlite3"):
        if not shutil.which(program):
            sys.exit(f"{program} is not installed.")
    os.environ |= {"RESTIC_PASSWORD": "bench", "BORG_PASSPHRASE": "bench"}
    with scratch() as folder, ExitStack() as stack:
        place_state(given.state, root := folder / "state")
        links = () if given.local else (("near", " over SSH"), ("far", " over SSH, 50 ms"))
        if links:
            start_servers(folder, stack)
        for number in range(given.runs):
            kinds = [Lastgood, Restic, Borg][:: -1 if number % 2 else 1]
            # Nothing is deleted until the end: on ext4 that slows down whoever creates files next.
            (place := folder / f"round-{number}").mkdir()
            local_round(kinds, place, root, figures, given.day)
            for host, label in links:
                (place / host).mkdir()
                first_backup_and_extract(
                    [kind for kind in kinds if kind is not Borg], place / host, root, figures, label, host
                )
            print(f"\nAfter {number + 1} of {given.runs} runs:")
            print_table(figures)


if __name__ == "__main__":
    main()
