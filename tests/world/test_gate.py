"""The gate is closed while anything that it rests on is missing."""

import shutil

import pytest

from lastgood.observations import Observations


def is_open(site):
    """The command and the library must agree."""
    status = site.run("gate", "ada", "--json", status=None).json
    assert status["is_open"] == Observations(site.root).gate().is_open
    return status["is_open"]


def wipe(root):
    shutil.rmtree(root)
    root.mkdir()


def seed_anew(root):
    wipe(root)
    (root / "config.json").write_text("{}")


def seed_anew_and_record(root):
    seed_anew(root)
    Observations(root).observe("weather", "fine", "service")


LOSSES = {
    "the root": shutil.rmtree,
    "all in it": wipe,
    "all, and the agent starts afresh": seed_anew,
    "all, and the agent records again": seed_anew_and_record,
    "the store's folder": lambda root: shutil.rmtree(root / ".lastgood"),
    "the store's content": lambda root: (root / ".lastgood/observations.jsonl").write_bytes(b""),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_it_closes_when_what_the_agent_knew_is_lost(site, loss):
    Observations(site.root).observe("billing", "down", "service")
    assert Observations(site.root).gate().is_open
    LOSSES[loss](site.root)
    assert not is_open(site)


def test_an_audit_lets_the_agent_go_on_without_what_it_has_lost(site):
    Observations(site.root).observe("billing", "down", "service")
    site.backup()
    shutil.rmtree(site.root / ".lastgood")
    assert "All that the agent had recorded is gone" in site.run("gate", "ada", status=1).stdout
    site.run("reconcile", "ada")
    Observations(site.root).observe("weather", "fine", "service")
    assert is_open(site)


def test_deleting_a_closed_gate_does_not_open_it(site):
    site.configure(probes=[{"key": "disk", "kind": "path", "target": "~/disk"}])
    site.backup()
    site.run("reconcile", "ada", status=1)
    (site.root / ".lastgood/gate.json").unlink()
    assert not is_open(site)
    shutil.rmtree(site.root / ".lastgood")
    site.run("gate", "ada", status=1)


@pytest.mark.parametrize(("key", "value"), [("{}", "present"), ("project", "{}"), ("plan", "../project/plan.md")])
def test_it_is_closed_from_the_loss_of_a_recorded_path_until_the_agent_has_looked_again(site, key, value):
    site.write({"../project/plan.md": "x"})
    project, seen = site.folder / "project", Observations(site.root)
    seen.observe(key := key.format(project), value.format(project), "path")
    seen.observe("the other machine's log", "/no/such/file", "path")
    assert seen.gate().is_open
    shutil.rmtree(project)
    assert (is_open(site), seen.fact(key).reason) == (False, "its path is gone")
    seen.observe(key, "absent", "path")
    assert seen.gate().is_open


def test_the_audit_checks_recorded_paths_without_a_probe(site):
    site.write({"../project/plan.md": "x"})
    seen = Observations(site.root)
    seen.observe("project", str(site.folder / "project"), "path")
    seen.observe("first note", "notes/first.md", "path")
    site.backup()
    shutil.rmtree(site.folder / "project")
    audit = site.operator.reconcile("ada")
    assert [(belief.key, belief.outcome) for belief in audit.to_confirm] == [("project", "gone")]
    seen.confirm(audit.briefing, {"project": "absent"})
    site.operator.check_confirmation("ada")
    assert is_open(site)


def test_the_command_also_knows_what_the_settings_require_and_probe(site):
    site.configure(required=["config.json", "notes/"], probes=[{"key": "disk", "kind": "path", "target": "../disk"}])
    (site.folder / "disk").mkdir()
    Observations(site.root).observe("disk", "present", "path")
    site.run("gate", "ada")
    (site.folder / "disk").rmdir()
    (site.root / "config.json").unlink()
    assert site.run("gate", "ada", "--json", status=1).json["missing"] == [
        "config.json is required, and gone.",
        "The path recorded as 'disk' is gone.",
    ]
