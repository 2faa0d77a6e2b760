"""Which paths a backup leaves out. The path alone decides, so nothing has to be opened."""

import os
from enum import Enum, auto
from fnmatch import fnmatchcase

from lastgood.patterns import compile_paths
from lastgood.settings import Scope


class Verdict(Enum):
    KEEP = auto()
    CREDENTIAL = auto()
    EXCLUDED = auto()
    JUNK = auto()


class Selection:
    def __init__(self, scope: Scope) -> None:
        self._credentials = compile_paths(scope.credentials)
        self._junk = compile_paths(scope.junk)
        self._any_rule = compile_paths((*scope.credentials, *scope.exclude, *scope.junk))
        self._included = compile_paths(scope.include)
        # "workspace/" or "*.json" must not let in a secret by accident: an include has to name the credential.
        self._opted_in = compile_paths(
            pattern for pattern in scope.include if self._credentials.search(pattern.lstrip("/"))
        )
        self._included_paths = [pattern.strip("/").split("/") for pattern in scope.include if "/" in pattern.strip("/")]

    def verdict(self, path: bytes, is_folder: bool) -> Verdict:
        name = os.fsdecode(path) + "/" * is_folder
        if not self._any_rule.search(name):
            return Verdict.KEEP
        if self._credentials.search(name):
            verdict = Verdict.KEEP if self._opted_in.search(name) else Verdict.CREDENTIAL
        elif self._included.search(name):
            verdict = Verdict.KEEP
        else:
            verdict = Verdict.JUNK if self._junk.search(name) else Verdict.EXCLUDED
        # A folder on the way to an included path is entered. Each thing in it is then judged for itself.
        return Verdict.KEEP if is_folder and self._leads_to_include(name.split("/")[:-1]) else verdict

    def _leads_to_include(self, folder: list[str]) -> bool:
        return any(_may_lie_below(pattern, folder) for pattern in self._included_paths)


def _may_lie_below(pattern: list[str], folder: list[str]) -> bool:
    for wanted, name in zip(pattern, folder, strict=False):
        if wanted == "**":
            return True
        if not fnmatchcase(name, wanted):
            return False
    return len(pattern) > len(folder)
