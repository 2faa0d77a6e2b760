"""The command line guides: its help, and the name that may be left out."""

import shlex

import click
import pytest
from click.testing import CliRunner

from lastgood_console.cli import default_name, help, lastgood
from support.console import add_agent


def leaves(group=lastgood, words=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group) and not command.hidden:
            yield from leaves(command, (*words, name))
        elif not command.hidden:
            yield (*words, name), command


def help_of(*words):
    return CliRunner().invoke(lastgood, [*words, "--help"], prog_name="lastgood", terminal_width=80).output


def context_of(words):
    context = click.Context(lastgood, info_name="lastgood")
    for word in words:
        context = click.Context(context.command.commands[word], context, info_name=word)
    return context


def test_the_help_is_grouped_by_task_and_nothing_is_clipped():
    text = help_of()
    first = text.partition("Most needed:\n")[2].partition("\n\n")[0]

    assert [line.split()[0] for line in first.splitlines()] == ["init", "status", "backup", "restore", "check"]
    assert "More:" not in text
    for listing in (text, help_of("vault"), help_of("schedule"), help_of("quarantine")):
        assert not [line for line in listing.splitlines()[1:] if line.endswith("...") or len(line) > 80]


def test_each_command_has_an_example_that_it_would_take():
    for words, command in leaves():
        assert f"Example:\n  lastgood {' '.join(words)}" in help_of(*words)
        example = shlex.split(help.EXAMPLES[" ".join(words)].replace("\\\n", ""))
        given, surplus, _ = command.make_parser(context_of(words)).parse_args(example)
        assert surplus == [], words
        assert all(isinstance(given[needed.name], str | tuple | list) for needed in command.params if needed.required)


@pytest.mark.parametrize(
    ("command", "rest", "is_filled_in"),
    [
        ("backup", "--budget 5m", True),
        ("drill", "3", True),
        ("mark-bad", "3..5 --note why", True),
        ("extract", "last-good out", True),
        ("vault add", "ssh://nas/backups", True),
        ("find", "MEMORY.md", True),
        ("backup", "ada", False),
        ("backup", "bob", False),
        ("drill", "adda", False),
        ("find", "adda", False),
        ("restore", "3 --confirm ada", False),
        ("bring-back", "bob 3", False),
        ("keys revoke", "bob", False),
        ("held drop", "bob", False),
        ("quarantine purge", "20261230-ab12 --confirm ada", False),
        ("remove", "--confirm ada", False),
    ],
)
def test_the_only_agents_name_is_filled_in_only_where_it_was_plainly_left_out(monkeypatch, command, rest, is_filled_in):
    monkeypatch.setattr(default_name, "_agent_names", lambda: ["ada"])

    arguments = default_name.filled_in(context_of(command.split()), rest.split())

    assert arguments == (["ada", *rest.split()] if is_filled_in else rest.split())


def test_the_name_is_needed_again_with_a_second_agent(site):
    assert site.run("backup").stdout.startswith("ada")
    add_agent(site, "bob")
    assert "Name one of: ada, bob." in site.run("backup", status=2).stderr
