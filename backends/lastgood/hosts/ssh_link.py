"""An authenticated SSH connection, made the way `ssh` would make it."""

import logging
import socket
import subprocess
import time
from collections.abc import Container, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import paramiko
from paramiko.agent import AgentSSH

from lastgood.errors import BadSettings, Refused, Unreachable
from lastgood.hosts import ssh_config
from lastgood.hosts.known_hosts import HostKey, KnownKeys, UnknownHostKey
from lastgood.hosts.ssh_config import SshConfig

# With AES-GCM and a wide window paramiko moves about three times as much as with its defaults.
_WINDOW_BYTES = 16 << 20
_MAX_JUMPS = 8

# Without a handler, paramiko's thread prints a traceback for each failure that we already report.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class SshLink:
    """A connection to one destination, through its jump hosts. `login_key` is the public key that was let in."""

    login_key: bytes

    def __init__(self, destination: str, keys_to_skip: Container[bytes] = ()) -> None:
        self._resources = ExitStack()
        self._hops = 0
        try:
            self.transport = self._reach(ssh_config.resolve(destination), None, keys_to_skip)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._resources.close()

    def _reach(
        self, config: SshConfig, through: paramiko.Transport | None, keys_to_skip: Container[bytes] = ()
    ) -> paramiko.Transport:
        self._hops += 1
        if self._hops > _MAX_JUMPS:
            raise BadSettings(
                f"The jump hosts of {config.destination} form a loop.", "Check ProxyJump in ~/.ssh/config."
            )
        if through is None:
            for jump in config.jumps:
                through = self._reach(ssh_config.resolve(jump), through)
        try:
            transport = self._handshake(config, self._dial(config, through))
            self._log_in(config, transport, keys_to_skip)
        except (OSError, EOFError, paramiko.SSHException) as error:
            reason = getattr(error, "strerror", None) or str(error) or "the connection was closed"
            raise Unreachable(
                f"Cannot reach {config.destination} ({config.hostname}, port {config.port}): {reason}.",
                f"Check that the machine is up and that 'ssh {config.destination}' works, then try again.",
            ) from error
        return transport

    def _dial(self, config: SshConfig, through: paramiko.Transport | None) -> socket.socket | paramiko.Channel:
        address = config.hostname, config.port
        if through:
            return through.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=config.connect_timeout)
        if config.proxy_command:
            ours, theirs = socket.socketpair()
            with theirs:
                proxy = subprocess.Popen(
                    f"exec {config.proxy_command}",
                    shell=True,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.DEVNULL,
                )
            self._resources.enter_context(proxy)
            self._resources.callback(proxy.terminate)
            return ours
        direct = socket.create_connection(address, config.connect_timeout)
        direct.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return direct

    def _handshake(self, config: SshConfig, link: socket.socket | paramiko.Channel) -> paramiko.Transport:
        transport = paramiko.Transport(link, default_window_size=_WINDOW_BYTES)
        self._resources.callback(transport.close)
        transport.banner_timeout = transport.auth_timeout = config.connect_timeout
        known = KnownKeys(config)
        offer = transport.get_security_options()
        offer.ciphers = sorted(offer.ciphers, key=lambda cipher: "gcm" not in cipher)
        offer.key_types = sorted(offer.key_types, key=lambda algorithm: not known.has_key_for(algorithm))
        started = time.monotonic()
        transport.start_client(timeout=config.connect_timeout)
        if time.monotonic() - started >= config.connect_timeout:
            raise TimeoutError("timed out")
        key = transport.get_remote_server_key()
        known.check(HostKey(key.get_name(), key.get_base64()))
        return transport

    def _log_in(self, config: SshConfig, transport: paramiko.Transport, keys_to_skip: Container[bytes]) -> None:
        locked: list[Path] = []
        for key in self._keys(config, locked):
            if key.asbytes() in keys_to_skip:
                continue
            with suppress(paramiko.AuthenticationException):
                transport.auth_publickey(config.user, key)
            if transport.is_authenticated():
                self.login_key = key.asbytes()
                return
        raise Refused(
            f"{config.destination} accepts none of your SSH keys for the user {config.user}.",
            f"{locked[0]} cannot be loaded without a passphrase or a device: add it to your SSH agent with ssh-add."
            if locked
            else f"Install one with 'ssh-copy-id {config.destination}'. lastgood never asks for a password.",
        )

    def _keys(self, config: SshConfig, locked: list[Path]) -> Iterator[paramiko.PKey]:
        from_files = []
        for file in filter(Path.is_file, config.identity_files):
            try:
                from_files.append(paramiko.PKey.from_path(file))
            except (TypeError, ValueError, OSError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
                locked.append(file)
        named = {blob for file in locked for blob in _public_words(file)}
        from_agent = self._agent_keys(config)
        # Keys that the configuration names go first: a server allows only a few tries.
        yield from (key for key in from_agent if key.get_base64() in named)
        yield from from_files
        if not config.identities_only:
            yield from (key for key in from_agent if key.get_base64() not in named)

    def _agent_keys(self, config: SshConfig) -> tuple[paramiko.AgentKey, ...]:
        if not config.agent_socket:
            return ()
        link = self._resources.enter_context(socket.socket(socket.AF_UNIX))
        link.settimeout(config.connect_timeout)
        agent = AgentSSH()
        # Like ssh, go on without an agent that has died. paramiko's own class knows only SSH_AUTH_SOCK.
        with suppress(OSError, paramiko.SSHException):
            link.connect(config.agent_socket)
            agent._connect(link)  # type: ignore[attr-defined]
        return agent.get_keys()


def trust(destination: str, fingerprint: str) -> str:
    """Add a host to known_hosts if its key has this fingerprint. Returns a sentence that says what was done."""
    try:
        SshLink(destination).close()
    except UnknownHostKey as unknown:
        host = unknown.config.destination
        if unknown.key.fingerprint != "SHA256:" + fingerprint.strip().removeprefix("SHA256:"):
            raise Refused(
                f"{host} shows the {unknown.key.kind} key {unknown.key.fingerprint}, and not {fingerprint}.",
                "Nothing was added. Check that you read the fingerprint of that type of key, on the right machine.",
            ) from None
        return f"Added {host}, {unknown.key.fingerprint}, to {unknown.accept()}."
    return f"{destination} is already known."


def _public_words(identity_file: Path) -> list[str]:
    public = identity_file if identity_file.suffix == ".pub" else Path(f"{identity_file}.pub")
    return public.read_text(errors="replace").split() if public.is_file() else []
