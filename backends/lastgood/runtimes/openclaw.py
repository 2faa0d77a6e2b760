"""What openclaw.toml cannot say as data: its accounts, its switches, and asking the installed program."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from lastgood.base import rights
from lastgood.runtimes.switchboard import (
    SwitchFile,
    Variables,
    call_loopback,
    json5_document,
    ports_of,
    serve,
    value_at,
)

_SCHEDULES, _HOOKS = "schedules", "hooks"
_NOT_CHANNELS = ("defaults", "modelByChannel")
_OFFERED_BY = {"telegram": "TELEGRAM_BOT_TOKEN", "discord": "DISCORD_BOT_TOKEN", "slack": "SLACK_BOT_TOKEN"}
#: Their keys move on with each message, so a plain token makes a better canary.
_RATCHETING = ("whatsapp", "signal", "matrix")
#: No repair agent after a failed start, no rolling back of the configuration, and no mail watcher.
_WHILE_CLOSED = {
    "OPENCLAW_SUPERVISOR_MODE": "external",
    "OPENCLAW_CONFIG_READONLY": "1",
    "OPENCLAW_SKIP_GMAIL_WATCHER": "1",
}


def _config(root: Path) -> SwitchFile:
    return json5_document(root / "openclaw.json")


def _settings(root: Path) -> Any:
    config = _config(root)
    if "$include" not in config.original():
        return config.settings()
    from lastgood.state.owner import Owner
    from lastgood.state.pointers import with_includes

    return with_includes(config.settings(), root, Owner.of(root))


def _channels(root: Path) -> dict[str, tuple[str, ...]]:
    """Each account that is switched on, with the keys that lead to its table."""
    settings, variables = _settings(root), Variables(root / ".env").values()
    kinds: dict[str, Any] = {kind: {} for kind, name in _OFFERED_BY.items() if variables.get(name)}
    kinds |= settings.get("channels") or {}
    channels: dict[str, tuple[str, ...]] = {}
    for kind in sorted(kinds.keys() - _NOT_CHANNELS, key=lambda kind: (kind in _RATCHETING, kind)):
        table = kinds[kind]
        if table.get("enabled") is False:
            continue
        if not table.get("accounts"):
            channels[kind] = ("channels", kind)
            continue
        has_own_token = {"botToken", "token", "tokenFile"} & table.keys() or variables.get(_OFFERED_BY.get(kind, ""))
        for name, account in (({"default": {}} if has_own_token else {}) | table["accounts"]).items():
            if account.get("enabled") is not False:
                channels[f"{kind}/{name}"] = ("channels", kind, "accounts", name)
    return channels | ({_HOOKS: (_HOOKS,)} if value_at(settings, _HOOKS, "enabled") else {})


def _program(root: Path, *arguments: str | Path, config: Path | None = None) -> subprocess.CompletedProcess[str]:
    variables = {"OPENCLAW_STATE_DIR": str(root), "OPENCLAW_CONFIG_PATH": str(config or root / "openclaw.json")}
    command = [os.environ["LASTGOOD_PROGRAM"], *arguments]
    environment = os.environ | variables | _WHILE_CLOSED
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, cwd="/", **rights.options_as_agent()
    )


def _answer(root: Path, *arguments: str | Path, config: Path | None = None) -> Any:
    done = _program(root, *arguments, "--json", config=config)
    try:
        return json.loads(done.stdout)
    except ValueError:
        # What it printed may quote the state, so it is not passed on.
        command = f"openclaw {arguments[0]} {arguments[1]}"
        raise ValueError(f"'{command}' exited {done.returncode}. Run it on the agent's host to see why.") from None


def _agent_databases(root: Path) -> dict[str, Path]:
    return {file.parts[-3]: file for file in sorted(root.glob("agents/*/agent/openclaw-agent.sqlite"))}


def list_channels(root: Path, _: str) -> str:
    return "\n".join(_channels(root))


def close_channel(root: Path, channel: str) -> None:
    # Not OPENCLAW_SKIP_CHANNELS: under that, pending deliveries are given up.
    _config(root).close(channel, [((*_channels(root)[channel], "enabled"), False)])


def open_channel(root: Path, channel: str) -> None:
    _config(root).open(channel)


def hold_schedules(root: Path, _: str) -> None:
    _config(root).close(_SCHEDULES, [(("cron", "enabled"), False)])
    Variables(root / ".env").close(_SCHEDULES, [((name,), value) for name, value in _WHILE_CLOSED.items()])


def release_schedules(root: Path, _: str) -> None:
    _config(root).open(_SCHEDULES)
    Variables(root / ".env").open(_SCHEDULES)


def probe(root: Path, _: str) -> None:
    """The port is asked only if the process that owns this state listens on it."""
    owners = [json.loads(file.read_bytes()) for file in root.glob("tmp/openclaw*/gateway.state.lock")]
    if not owners or owners[0]["port"] not in ports_of([owner["pid"] for owner in owners]):
        raise ValueError("The gateway does not run.")
    if not _config(root).is_in_force():
        raise ValueError("Something has put back a configuration in which everything is open.")
    if not call_loopback(int(owners[0]["port"]), "/readyz")["ready"]:
        raise ValueError("The gateway is not ready.")


def probe_channel(root: Path, channel: str) -> str:
    channels, closed = _channels(root), _config(root).closed()
    reported = _answer(root, "channels", "status", "--probe").get("channelAccounts", {})
    running = {
        kind if kind in channels else f"{kind}/{account['accountId']}": account
        for kind, accounts in reported.items()
        for account in accounts
        if account.get("running")
    }
    for name in running:
        if name in closed or (closed and name not in channels):
            raise ValueError(f"{name} runs, though it should be closed.")
    if channel != _HOOKS and (channel not in running or value_at(running[channel], "probe", "ok") is False):
        raise ValueError(f"{channel} does not run, or fails its probe.")
    return "connected"


def validate(root: Path, _: str) -> str:
    """Offline, and with an empty state folder: a copy that is started writes to the original's databases."""
    import tempfile

    with tempfile.TemporaryDirectory() as empty:
        checks: list[tuple[str, ...]] = [("preflight", str(root / "state" / "openclaw.sqlite"))]
        checks += [("preflight-agent", str(file), "--agent-id", name) for name, file in _agent_databases(root).items()]
        # What a targeted restore keeps stands here as a link to the live file.
        checks = [check for check in checks if Path(check[1]).resolve().is_relative_to(root.resolve())]
        for check in checks:
            result = _answer(Path(empty), "database", *check)
            if result.get("status") not in ("exact", "startup-repairable"):
                raise ValueError(f"{Path(check[1]).name} is {result.get('status')} for this OpenClaw.")
        if (root / "openclaw.json").is_symlink():
            return "OpenClaw accepts the databases that go back."
        result = _answer(Path(empty), "config", "validate", config=root / "openclaw.json")
    if not result.get("valid"):
        # Its own words may quote a value, so only the keys are named.
        keys = [str(issue.get("path")) for issue in result.get("issues") or ()]
        raise ValueError(
            f"openclaw.json is not valid at: {', '.join(keys)[:300]}. 'openclaw config validate' says why."
        )
    return "OpenClaw accepts its databases and its configuration."


def reindex(root: Path, _: str) -> str:
    for name in _agent_databases(root):
        if _program(root, "memory", "index", "--force", "--agent", name).returncode:
            raise ValueError(f"The memory of {name} was not indexed. 'openclaw memory index --agent {name}' says why.")
    return "The memory is indexed anew."


def talk(root: Path, _: str) -> str:
    """One turn through the running gateway, in a session of its own. Nothing is delivered to any channel."""
    answer = _answer(root, "agent", "--session-key=lastgood-canary", f"--message={os.environ['LASTGOOD_MESSAGE']}")
    payloads = value_at(answer, "result", "payloads")
    if payloads is None or answer.get("ok") is False:
        raise ValueError("The gateway did not finish the turn. Its log says why.")
    return "\n".join(payload.get("text") or "" for payload in payloads)


if __name__ == "__main__":
    SWITCHES = (list_channels, close_channel, open_channel, hold_schedules, release_schedules)
    serve({action.__name__: action for action in (*SWITCHES, probe, probe_channel, validate, reindex, talk)})
