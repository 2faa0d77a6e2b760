"""The probes in the operator's settings. Each gives one short value, which never holds a secret."""

import http.client
import json
import os
import re
import socket
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from lastgood.base import processes
from lastgood.config.settings import Probe
from lastgood.runtimes import switchboard
from lastgood.world import probe_values
from lastgood.world.probe_values import ABSENT, UNKNOWN

#: What is believed of a thing that the agent never wrote down.
TAKEN_FOR_GRANTED = {"path": "present", "tcp": "up", "http": "up", "credential": "valid"}
_SECRET = re.compile(r"[A-Za-z0-9_+/.~-]{8,}")
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL", re.IGNORECASE)
_LARGEST_CREDENTIAL_BYTES = 1 << 20


def run_probes(probes: Iterable[Probe], root: Path, credentials: Iterable[Path]) -> dict[str, str]:
    """Run the probes side by side, and return their values by key. One that hangs is left behind as unknown."""
    values: dict[str, str] = {}

    def look(probe: Probe) -> None:
        with suppress(OSError, ValueError):
            values[probe.key] = _KINDS[probe.kind](probe, root)

    started = time.monotonic()
    threads = {probe: threading.Thread(target=look, args=(probe,), daemon=True) for probe in probes}
    for thread in threads.values():
        thread.start()
    for probe, thread in threads.items():
        thread.join(max(0, started + probe.timeout + 1 - time.monotonic()))
    secrets = _secrets(credentials) if any(probe.kind == "command" for probe in threads) else []
    shown = {}
    for probe in threads:
        value = values.get(probe.key, UNKNOWN)
        shown[probe.key] = probe_values.shortened(_masked(value, secrets) if probe.kind == "command" else value)
    return shown


def _secrets(files: Iterable[Path]) -> list[str]:
    texts = [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
    for file in files:
        with suppress(OSError), open(file, errors="replace") as opened:
            texts.append(opened.read(_LARGEST_CREDENTIAL_BYTES))
    return sorted({word for text in texts for word in _SECRET.findall(text)}, key=len, reverse=True)


def _masked(value: str, secrets: list[str]) -> str:
    for secret in secrets:
        value = value.replace(secret, "[secret]")
    return value


def _place(probe: Probe, root: Path) -> Path:
    return root / os.path.expanduser(probe.target)


def _tcp(probe: Probe, root: Path) -> str:
    host, _, port = probe.target.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), probe.timeout).close()
    except ConnectionError:
        return "down"
    return "up"


def _http(probe: Probe, root: Path) -> str:
    try:
        urllib.request.urlopen(probe.target, timeout=probe.timeout).close()
    except (urllib.error.HTTPError, http.client.HTTPException, ConnectionError):
        return "down"
    except urllib.error.URLError as error:
        return "down" if isinstance(error.reason, ConnectionError) else UNKNOWN
    return "up"


def _credential(probe: Probe, root: Path) -> str:
    file = _place(probe, root)
    if not switchboard.is_really_there(file):
        return ABSENT
    if probe.expires and _expiry(json.loads(file.read_bytes()), probe.expires) <= datetime.now(UTC):
        return "expired"
    status = processes.run(["/bin/sh", "-c", probe.command], root, probe.timeout).status if probe.command else 0
    if status == 0:
        return "valid"
    return UNKNOWN if status in (None, 127) else "refused"


def _expiry(document: object, dotted: str) -> datetime:
    document = switchboard.value_at(document, *dotted.split("."))
    if isinstance(document, int | float):
        # Seconds or milliseconds: no token lives to the year 5000.
        return datetime.fromtimestamp(document / 1000 if document > 1e11 else document, UTC)
    return datetime.fromisoformat(str(document)).astimezone(UTC)


_KINDS: dict[str, Callable[[Probe, Path], str]] = {
    "path": lambda probe, root: "present" if _place(probe, root).exists() else ABSENT,
    "command": lambda probe, root: probe_values.first_line_of(["/bin/sh", "-c", probe.target], root, probe.timeout),
    "git": lambda probe, root: probe_values.git_state(_place(probe, root), probe.timeout),
    "tcp": _tcp,
    "http": _http,
    "credential": _credential,
}
