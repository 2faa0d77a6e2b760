"""What an agent records, by each of the three ways."""

import asyncio
import subprocess
import sys
import time

import pytest
from mcp import Client, StdioServerParameters

from lastgood.observations import ObservationError, Observations
from support import trees
from support.machine import LASTGOOD


def staleness(seen):
    return {fact.key: fact.stale for fact in seen.facts()}


@pytest.fixture
def seen(tmp_path):
    seen = Observations(tmp_path, {"quota": 3600})
    for kind in ("path", "service", "response", "quota", "rejected"):
        seen.observe(kind, "a value", kind)
    return seen


@pytest.mark.parametrize(
    ("later", "stale"),
    [
        (0, set()),
        (301, {"service"}),
        (3601, {"service", "quota"}),
        (-60, {"path", "service", "response", "quota", "rejected"}),
    ],
)
def test_each_class_has_its_budget_and_a_clock_that_ran_backwards_makes_all_stale(seen, monkeypatch, later, stale):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + later)
    assert {key for key, is_stale in staleness(seen).items() if is_stale} == stale
    assert seen.fact("service").value == "a value"


def test_a_clock_that_was_set_back_cannot_make_an_old_fact_young(seen, monkeypatch):
    uptime = time.clock_gettime(time.CLOCK_BOOTTIME)
    monkeypatch.setattr(time, "clock_gettime", lambda _: uptime + 400)
    assert (seen.fact("service").stale, round(seen.fact("service").age_seconds, -2)) == (True, 400)


def test_a_response_lasts_one_request(seen):
    seen.new_request()
    assert seen.fact("response").reason == "it is from another request"


def test_a_damaged_store_is_all_stale_and_is_kept(seen, tmp_path):
    trees.flip_bit(tmp_path / ".lastgood/observations.jsonl")
    assert len(seen.facts()) >= 4
    assert all(staleness(seen).values())
    seen.observe("new", "x", "path")
    assert [key for key, is_stale in staleness(seen).items() if not is_stale] == ["new"]
    assert list(tmp_path.glob(".lastgood/*.damaged-*"))


def test_bad_input_is_refused_by_name(site):
    assert "no class 'servise'" in site.run("observe", "ada", "k", "v", "--class", "servise", status=2).stderr
    assert (
        "value of 'k' has 5,000 bytes"
        in site.run("observe", "ada", "k", "v" * 5000, "--class", "path", status=2).stderr
    )
    site.run("--audit", "observe", "ada", "k", "v", "--class", "path", status=2)
    with pytest.raises(ObservationError, match="not the current briefing"):
        Observations(site.root).confirm("none", {})
    for probe, words in (
        ({"kind": "tcp", "target": "no-port"}, "probe 'p' is malformed"),
        ({"kind": "ftp", "target": "x"}, "'ftp'"),
    ):
        site.configure(probes=[{"key": "p", **probe}])
        assert words in site.run("facts", "ada", status=2).stderr


def test_the_command_line_and_a_restore_which_no_response_outlives(site):
    site.configure(classes={"quota": "1h"})
    for kind in ("path", "quota", "response"):
        site.run("observe", "ada", kind, "[/x]\x1b", "--class", kind, "--request", "one")

    def stale():
        return [
            fact["key"]
            for fact in site.run("--audit", "facts", "ada", "--json", "--request", "one").json
            if fact["stale"]
        ]

    assert stale() == []
    assert "\x1b" not in site.run("facts", "ada").stdout
    site.backup()
    (site.root / ".lastgood/observations.jsonl").unlink()
    site.restore()
    assert stale() == ["response"]


def test_the_api_needs_nothing_but_the_standard_library():
    code = "import sys, lastgood.observations; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {name for name in loaded - sys.stdlib_module_names if not name.startswith("_")} == {"lastgood"}


def test_the_mcp_server_with_the_sdks_own_client(site):
    site.run("observe", "ada", "billing", "down", "--class", "service")
    site.backup()
    site.restore()

    async def session():
        server = StdioServerParameters(command=LASTGOOD, args=["mcp", "ada"], env=site.machine.environment)
        async with Client(server) as client:
            assert {tool.name for tool in (await client.list_tools()).tools} == {
                "observe",
                "facts",
                "gate",
                "briefing",
                "confirm",
            }
            gate = (await client.call_tool("gate", {})).structured_content
            assert (gate["is_open"], gate["to_confirm"]) == (False, ["billing"])
            assert gate["missing"] == []
            assert "You were restored" in (await client.call_tool("briefing", {})).content[0].text
            refused = await client.call_tool("observe", {"key": "k", "value": "v", "kind": "nonsense"})
            assert (refused.is_error, "no class 'nonsense'" in refused.content[0].text) == (True, True)
            await client.call_tool("observe", {"key": "billing", "value": "up", "kind": "service"})
            assert (await client.call_tool("facts", {})).structured_content["result"][0]["value"] == "up"
            await client.call_tool("confirm", {"briefing": gate["briefing"], "answers": {"billing": "up"}})

    asyncio.run(session())
    site.run("gate", "ada", status=1)
    site.run("reconcile", "ada", "--check")
    site.run("gate", "ada")


def test_seeing_a_tool_again_does_not_erase_why_it_is_distrusted(tmp_path):
    seen = Observations(tmp_path)
    seen.observe("curl", "it follows redirects", "distrusted")
    seen.observe("curl", "/usr/bin/curl", "path")
    assert ([fact.kind for fact in seen.facts()], seen.fact("curl").kind) == (["distrusted", "path"], "path")
