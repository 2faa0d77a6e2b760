"""A runtime's profile: the settings that every agent of one kind shares."""

import functools
import tomllib
from pathlib import Path

import msgspec

from lastgood.errors import BadSettings
from lastgood.settings import Agent, AgentSettings, Knowledge
from lastgood.text import suggestion


class Profile(Knowledge, frozen=True, kw_only=True):
    #: The path from the root, without the .md or .json.
    briefing: str


@functools.cache
def profile_of(runtime: str) -> Profile:
    files = {file.stem: file for file in Path(__file__).parent.glob("*.toml")}
    if runtime not in files:
        raise BadSettings(f"There is no runtime '{runtime}'.", suggestion(runtime, files))
    return msgspec.convert(tomllib.loads(files[runtime].read_text(encoding="utf-8")), Profile)


def resolve(name: str, settings: AgentSettings) -> Agent:
    """The operator's lists add to the profile's."""
    merged = msgspec.structs.asdict(settings)
    for setting, value in msgspec.structs.asdict(profile_of(settings.runtime)).items():
        merged[setting] = value + merged[setting] if setting in merged else value
    return Agent(name=name, **merged)
