"""The agents that this machine knows: those in its settings, and those that it only hosts."""

from lastgood import settings_file
from lastgood.errors import BadSettings
from lastgood.home import Home
from lastgood.keys import hosted
from lastgood.runtimes.profile import resolve
from lastgood.settings import Agent
from lastgood.text import suggestion


def names(home: Home) -> list[str]:
    return sorted({*settings_file.names(home.settings_file), *hosted.names(home)})


def every(home: Home) -> list[Agent]:
    configured = settings_file.load(home.settings_file)
    return [
        resolve(home.config, name, configured[name]) if name in configured else find(home, name) for name in names(home)
    ]


def find(home: Home, name: str) -> Agent:
    if name in settings_file.names(home.settings_file):
        return resolve(home.config, name, settings_file.load_agent(home.settings_file, name))
    if name in hosted.names(home) and (enrolment := hosted.find(home, name)):
        return enrolment.agent
    known = names(home)
    raise BadSettings(
        f"There is no agent '{name}' in {home.settings_file}.",
        suggestion(name, known) if known else "Set one up with 'lastgood init', or try 'lastgood demo'.",
    )
