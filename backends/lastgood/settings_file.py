"""Reading and writing `lastgood.toml`."""

import os
import re
import tomllib
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import msgspec

from lastgood import durable
from lastgood.errors import BadSettings, explained, require_format
from lastgood.settings import AgentSettings, Knowledge, Notify, Section, check_name
from lastgood.text import printable, suggestion
from lastgood.vaults.address import check_address, is_path

FORMAT = 1
SectionType = TypeVar("SectionType", bound=Section)

# Either one alone would leave a gate that never opens, or one that was never shut.
_COMMAND_PAIRS = (
    ("close_channel", "open_channel"),
    ("hold_schedules", "release_schedules"),
    ("hold_delivery", "release_delivery"),
)


class _File(Section, frozen=True, kw_only=True):
    format: int = FORMAT
    notify: Notify = Notify()
    agents: dict[str, AgentSettings] = {}


def load(path: Path) -> dict[str, AgentSettings]:
    return _load(path).agents


def load_notify(path: Path) -> Notify:
    return _load(path).notify


def _load(path: Path) -> _File:
    try:
        document = tomllib.loads(_read(path))
    except tomllib.TOMLDecodeError as error:
        raise BadSettings(
            f"{path} is not valid TOML: {error}.", "Mend that line. Text goes between straight double quotes."
        ) from error
    if isinstance(version := document.get("format"), int):
        require_format(str(path), version, FORMAT)
    _check_names(document, msgspec.inspect.type_info(_File), path, "")
    tables = document.pop("agents", {})
    if not isinstance(tables, dict):
        raise BadSettings(f"{path}: 'agents' must be a table.", "Write one [agents.NAME] table for each agent.")
    rest = _convert(document, _File, path, "")
    agents = {name: _convert(table, AgentSettings, path, f"agents.{name}") for name, table in tables.items()}
    for name, settings in agents.items():
        try:
            check_agent(name, settings)
        except BadSettings as error:
            raise BadSettings(f"{path}, [agents.{name}]: {error.message}", error.hint) from error
    return msgspec.structs.replace(rest, agents=agents)


def check_agent(name: str, settings: AgentSettings) -> None:
    from lastgood.holding.items import name_of
    from lastgood.patterns import Matcher
    from lastgood.runtimes.profile import profile_of
    from lastgood.snapshots.selection import Selection

    check_name(name)
    profile_of(settings.runtime)
    Selection(settings)
    for field in msgspec.structs.fields(Knowledge):
        Matcher(value for value in getattr(settings, field.name) if isinstance(value, str))
    if not settings.root.startswith(("/", "~")):
        raise BadSettings(f"The root '{settings.root}' is a relative path.", "Start it with / or ~.")
    for address in settings.vaults:
        check_address(address)
    if len(set(settings.vaults)) < len(settings.vaults):
        raise BadSettings("A vault is named twice.", "Name each vault once.")
    for path in (*settings.required, *(queue.database or queue.file or queue.files or "" for queue in settings.queues)):
        if path.startswith("/") or ".." in PurePosixPath(path).parts:
            raise BadSettings(f"'{path}' does not lie in the root.", "Give it as a path from the root.")
    for queue in settings.queues:
        if [queue.database, queue.file, queue.files].count(None) != 2 or bool(queue.database) != bool(queue.table):
            raise BadSettings(
                "A queue does not say where it lies.", "Give 'database' and 'table', or 'file', or 'files'."
            )
    if len({name_of(queue) for queue in settings.queues}) < len(settings.queues):
        raise BadSettings("Two queues have the same name.", "Give each a 'name' of its own.")
    _check_world(settings)
    for pair in _COMMAND_PAIRS:
        unset = [command for command in pair if not getattr(settings.commands, command)]
        if len(unset) == 1:
            raise BadSettings(f"The commands {pair[0]} and {pair[1]} go together.", f"Add commands.{unset[0]}.")
    if bool(settings.channels) != bool(settings.commands.close_channel):
        raise BadSettings(
            "'channels' goes together with the commands close_channel and open_channel.", "Set all three, or none."
        )


def _check_world(settings: AgentSettings) -> None:
    from lastgood.world.facts import budgets

    budgets(settings.classes)
    forms = {
        "tcp": (r".+:(\d{1,4}|[1-5]\d{4}|6[0-5]\d{3})", "HOST:PORT"),
        "http": (r"https?://[^/\s]+\S*", "an http:// or https:// URL"),
    }
    keys = [probe.key for probe in settings.probes]
    for probe in settings.probes:
        pattern, form = forms.get(probe.kind, ("(?s).*", ""))
        if not re.fullmatch(pattern, probe.target):
            raise BadSettings(f"The target of the probe '{probe.key}' is malformed.", f"Give {form}.")
        if keys.count(probe.key) > 1:
            raise BadSettings(f"There are two probes for '{probe.key}'.", "Keep one.")
        if probe.kind != "credential" and (probe.command or probe.expires):
            raise BadSettings(f"The probe '{probe.key}' has a setting that is for credentials.", "Use 'target' alone.")
    for one in settings.invariants:
        if bool(one.key) != bool(one.equals) or not (one.command or one.key in keys):
            raise BadSettings(
                f"The invariant '{one.name}' cannot be checked.", "Give a 'command', or a probe's 'key' with 'equals'."
            )


def absolute_paths(settings: AgentSettings) -> AgentSettings:
    """A relative path on another machine starts at the home folder there, as it does for scp."""

    def absolute(path: str) -> str:
        if not path or printable(path) != path:
            raise BadSettings(f"'{printable(path)}' cannot be kept as a path in the settings.", "Use a plainer path.")
        if settings.host is None:
            return os.path.abspath(os.path.expanduser(path))
        return path if path.startswith(("/", "~")) else f"~/{path}"

    vaults = tuple(absolute(address) if is_path(address) else address for address in settings.vaults)
    return msgspec.structs.replace(settings, root=absolute(settings.root), vaults=vaults)


def put_agent(path: Path, name: str, changes: dict[str, Any]) -> None:
    """Add an agent or change some of its settings. The rest of the file stays as it was typed."""
    import tomlkit

    document = tomlkit.parse(_read(path) or f"format = {FORMAT}\n")
    agents = document.setdefault("agents", tomlkit.table(is_super_table=True))
    table = agents.setdefault(name, {})
    for setting, value in msgspec.json.decode(msgspec.json.encode(changes)).items():
        if value is None:
            table.pop(setting, None)
        else:
            table[setting] = value
    with explained(f"write {path}"):
        durable.make_folders(path.parent)
        durable.write(path.resolve(), tomlkit.dumps(document).encode())


def _read(path: Path) -> str:
    with explained(f"read {path}"):
        try:
            return path.read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            return ""
        except UnicodeDecodeError as error:
            raise BadSettings(f"{path} is not UTF-8 text.", "Save it again with the UTF-8 encoding.") from error


def _convert(table: object, kind: type[SectionType], path: Path, where: str) -> SectionType:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).replace("`", "'").partition(" - at '$")
        setting = (where + place.rstrip("'")).lstrip(".")
        raise BadSettings(
            f"{path}, {setting}: {problem.replace('Object missing required field', 'missing')}.",
            'Text is written "so", a list ["so", "so"], and a number without quotes.',
        ) from error


def _check_names(value: object, kind: msgspec.inspect.Type, path: Path, where: str) -> None:
    if isinstance(kind, msgspec.inspect.StructType) and isinstance(value, dict):
        fields = {field.name: field.type for field in kind.fields}
        for name, inner in value.items():
            if name not in fields:
                raise BadSettings(f"{path}: there is no setting '{where}{name}'.", suggestion(name, fields))
            _check_names(inner, fields[name], path, f"{where}{name}.")
    elif isinstance(kind, msgspec.inspect.DictType) and isinstance(value, dict):
        for name, inner in value.items():
            _check_names(inner, kind.value_type, path, f"{where}{name}.")
    elif isinstance(kind, msgspec.inspect.VarTupleType) and isinstance(value, list):
        for inner in value:
            _check_names(inner, kind.item_type, path, where)
    elif isinstance(kind, msgspec.inspect.UnionType):
        for member in kind.types:
            _check_names(value, member, path, where)
