"""What OpenSSH itself would do for a destination.

paramiko reads neither Include nor ProxyJump, so `ssh -G` resolves the configuration for us.
"""

import getpass
import os
import pwd
import re
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from lastgood.errors import BadSettings, LastgoodError

DEFAULT_CONNECT_SECONDS = 15.0


@dataclass(frozen=True)
class SshConfig:
    destination: str
    hostname: str
    port: int
    user: str
    host_key_alias: str | None
    known_hosts_files: list[Path]
    identity_files: list[Path]
    identities_only: bool
    agent_socket: str | None
    jumps: list[str]
    proxy_command: str | None
    connect_timeout: float

    @property
    def known_as(self) -> str:
        """Its name in known_hosts."""
        return self.host_key_alias or (self.hostname if self.port == 22 else f"[{self.hostname}]:{self.port}")


def openssh(program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run one of OpenSSH's programs, and capture its output."""
    path = shutil.which(program) or shutil.which(program, path=os.defpath)
    if path is None:
        raise LastgoodError(
            f"lastgood reads your SSH set-up with '{program}', which is not installed.",
            "Install OpenSSH's client (Debian: apt install openssh-client).",
        )
    try:
        return subprocess.run(
            [path, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=30
        )
    except subprocess.TimeoutExpired as error:
        raise LastgoodError(f"'{program}' hangs.", "Check the Match exec lines in ~/.ssh/config.") from error


def resolve(destination: str) -> SshConfig:
    """Ask `ssh` how it would reach `destination`, which is [user@]host[:port]. The host may be an alias."""
    with_port = re.fullmatch(r"(?:[^@]*@)?(?:\[.*\](?::\d+)?|[^:]*:\d+)", destination)
    result = openssh("ssh", "-G", "-T", *_config_option(), "--", f"ssh://{destination}" if with_port else destination)
    if result.returncode:
        raise BadSettings(
            f"ssh cannot use the host '{destination}': {result.stderr.strip().splitlines()[0]}.",
            "Give [user@]host[:port] or an alias, and check ~/.ssh/config.",
        )
    lines = [line.partition(" ")[::2] for line in result.stdout.splitlines()]
    options = {name: value for name, value in lines if value != "none" or name == "identityagent"}
    hostname, port = options["hostname"], int(options["port"])
    tokens = {
        "%": "%",
        "d": str(Path.home()),
        "h": hostname,
        "l": socket.gethostname(),
        "n": options.get("host", hostname),
        "p": str(port),
        "r": options["user"],
        "u": getpass.getuser(),
    }

    def expand(text: str) -> str:
        return re.sub(r"%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def path(text: str) -> Path:
        return Path(os.path.expandvars(expand(text))).expanduser()

    # ssh prints the list with spaces between, and does not quote a path that holds one.
    known_hosts = re.split(
        r" (?=[/~])", f"{options.get('userknownhostsfile', '')} {options.get('globalknownhostsfile', '')}".strip()
    )
    agent = options.get("identityagent", "SSH_AUTH_SOCK")
    return SshConfig(
        destination=destination,
        hostname=hostname,
        port=port,
        user=options["user"],
        host_key_alias=options.get("hostkeyalias"),
        known_hosts_files=[_in_this_home(path(name)) for name in known_hosts if name],
        identity_files=[path(value) for name, value in lines if name == "identityfile"],
        identities_only=options.get("identitiesonly") == "yes",
        agent_socket={"none": None, "SSH_AUTH_SOCK": os.environ.get("SSH_AUTH_SOCK")}.get(agent, str(path(agent))),
        jumps=options["proxyjump"].split(",") if "proxyjump" in options else [],
        proxy_command=expand(options["proxycommand"]) if "proxycommand" in options else None,
        connect_timeout=float(options.get("connecttimeout", 0)) or DEFAULT_CONNECT_SECONDS,
    )


def _account_home() -> Path:
    return Path(pwd.getpwuid(os.getuid()).pw_dir)


def _config_option() -> list[str]:
    """OpenSSH ignores $HOME. We follow it, as for every other file."""
    if Path.home() == _account_home():
        return []
    config = Path.home() / ".ssh" / "config"
    return ["-F", str(config) if config.exists() else os.devnull]


def _in_this_home(path: Path) -> Path:
    return Path.home() / ".ssh" / path.name if path.parent == _account_home() / ".ssh" else path
