"""The manual keeps up with the product."""

import re
import tomllib
from pathlib import Path

import click
import msgspec

from lastgood.config.settings import AgentSettings, Commands, Notify
from lastgood.session import settings_file
from lastgood_console.cli import lastgood

TOP = Path(__file__).parents[2]
PAGES = {page: page.read_text() for page in (TOP / "README.md", *TOP.glob("docs/*.md"))}


def test_every_command_is_in_the_manual():
    rows = PAGES[TOP / "docs/commands.md"].splitlines()
    for name, command in lastgood.commands.items():
        for sub in command.commands if isinstance(command, click.Group) else [name]:
            assert command.hidden or any(f"lastgood {name}" in row and f"{sub}`" in row for row in rows), (name, sub)


def test_every_setting_is_in_the_manual():
    manual = "".join(PAGES.values())
    for kind in (AgentSettings, Commands, Notify):
        for field in msgspec.structs.fields(kind):
            assert re.search(rf"`{field.name}`|^{field.name} =", manual, re.MULTILINE), field.name


def test_every_link_leads_somewhere():
    for page, content in PAGES.items():
        for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", content):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_example_settings_load(tmp_path):
    example = re.search(r"```toml\n(.*?)```", PAGES[TOP / "docs/settings.md"], re.DOTALL)[1]
    (tmp_path / "lastgood.toml").write_text(example)
    loaded = settings_file.load_each(tmp_path / "lastgood.toml")
    assert list(loaded) == list(tomllib.loads(example)["agents"])
    assert not [str(mistake) for mistake in loaded.values() if isinstance(mistake, Exception)]
