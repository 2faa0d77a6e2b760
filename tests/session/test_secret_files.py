"""A kit comes back from an e-mail or a password manager."""

import json
import re
import textwrap

import msgspec
import pytest

from lastgood.config.settings import AgentSettings, Commands
from lastgood.crypto import encryption, signing
from lastgood.errors import Damaged, WrongKey
from lastgood.session import secret_files
from lastgood.session.secret_files import Kit

STOP = 'pkill -F "$LASTGOOD_ROOT/the  agent.pid" > /dev/null #| and a remark that runs on past the end of any line'
KIT = Kit(
    agent="ada",
    signing_secret=signing.new_secret(),
    identities=(encryption.new_identity(), encryption.new_identity()),
    settings=AgentSettings(
        root="/srv/a da", vaults=("/vault/" + "é-" * 50,), owner="key", commands=Commands(stop=STOP)
    ),
)


def wrapped(text):
    return "\n".join(textwrap.fill(line, 72) for line in text.splitlines())


def cut(text):
    return re.sub(r"(.{40})", "\\1\n", text)


def quoted(text):
    return "Here it is:\r\n" + "".join(f"> > {line}\r\n" for line in text.splitlines()) + "-- \r\nGrace {home}\r\n"


def one_line(text):
    return " ".join(text.splitlines())


def pasted(file, text, *changes):
    for change in changes:
        text = change(text)
    file.write_text(text)
    return secret_files.load(file, Kit, lambda _: "sesame")[0]


@pytest.mark.parametrize("changes", [[], [wrapped], [cut], [quoted], [one_line], [wrapped, quoted, one_line, cut]])
def test_a_pasted_kit_is_the_same_kit(tmp_path, changes):
    secret_files.save(tmp_path / "kit", KIT, None, replace=False)

    assert pasted(tmp_path / "kit", (tmp_path / "kit").read_text(), *changes) == KIT


@pytest.mark.slow
def test_a_locked_kit_survives_too_and_a_cut_one_does_not_blame_the_passphrase(tmp_path):
    secret_files.save(tmp_path / "kit", KIT, "sesame", replace=False)
    text = (tmp_path / "kit").read_text()

    assert pasted(tmp_path / "kit", text, quoted, one_line, wrapped) == KIT
    with pytest.raises(WrongKey, match="not a whole lastgood kit"):
        pasted(tmp_path / "kit", text[:-100])


def test_a_kit_with_bare_spaces_is_read_unless_a_value_was_broken(tmp_path):
    fields = msgspec.to_builtins(KIT)
    identities = fields.pop("identities")
    text = "\n".join([*(f"#| {line}" for line in json.dumps(fields, indent=2).splitlines()), *identities])

    assert pasted(tmp_path / "kit", text) == pasted(tmp_path / "kit", text, quoted, one_line) == KIT
    with pytest.raises(Damaged, match="join each line"):
        pasted(tmp_path / "kit", text, wrapped)
