"""A mistake in one agent's table spoils that agent and no other."""

import pytest

from lastgood.errors import BadSettings
from lastgood.session import settings_file

SOUND = 'root = "/srv/{0}"\nvaults = ["/vault"]\nowner = "key"\n'


def settings_with(tmp_path, addition):
    """Three agents. `addition` is line 10, at the end of bob's table."""
    tables = {name: f"[agents.{name}]\n{SOUND.format(name)}" for name in ("ada", "bob", "cy")}
    file = tmp_path / "lastgood.toml"
    file.write_text(f"format = 1\n{tables['ada']}{tables['bob']}{addition}\n{tables['cy']}")
    return file


@pytest.mark.parametrize(
    ("addition", "words", "spoilt"),
    [
        ("exlude = []", "Did you mean 'exclude'?", ["bob"]),
        ('runtime = "hermez"', "hermes", ["bob"]),
        ("program = “curly”", "line 10", ["bob"]),
        ('program = """never closed', "not valid TOML", ["bob"]),
        ('agents.ada.commands]\nstop = "true"', "line 10", ["ada", "bob"]),
    ],
)
def test_a_mistake_spoils_only_the_agents_that_it_may_belong_to(tmp_path, addition, words, spoilt):
    loaded = settings_file.load_each(settings_with(tmp_path, addition))

    assert sorted(name for name in loaded if isinstance(loaded[name], BadSettings)) == spoilt
    assert words in str(loaded["bob"])
    assert loaded["cy"].root == "/srv/cy"


def test_a_mistake_that_is_no_agents_is_raised(tmp_path):
    with pytest.raises(BadSettings, match="line 11"):
        settings_file.load_each(settings_with(tmp_path, "[notify]\ncommand = curly"))


def test_a_file_with_broken_syntax_is_never_written_to(tmp_path):
    file = settings_with(tmp_path, "program = curly")
    before = file.read_text()

    with pytest.raises(BadSettings, match="line 10"):
        settings_file.put_agent(file, "ada", {"root": "/elsewhere"})
    assert file.read_text() == before
