"""The same incident, with each agent's own backup command. Run with -s for the figures in the guides."""

import shutil
import time

import pytest
from incident import BILL, INVOICE, live_through
from real import PATIENCE

from support.programs import eventually

pytestmark = pytest.mark.timeout(900)


def timed(label, action):
    started = time.monotonic()
    action()
    print(f"\n{label}: {time.monotonic() - started:.1f} s")


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def compare(agent, site, back_up, restore):
    archives = site.folder / "archives"
    archives.mkdir()

    def both():
        timed("its own backup", lambda: back_up(archives))
        timed("lastgood backup", lambda: site.run("backup", "ada"))
        print(f"its archive: {size_of(archives):,} bytes; the vault: {size_of(site.vault):,} bytes")

    live_through(agent, both)
    agent.kill()
    agent.root.rename(agent.root.with_name("broken"))
    timed("its own restore, and the start", lambda: (restore(next(archives.iterdir())), agent.start()))
    # OpenClaw waits two minutes before it runs a missed job.
    eventually(lambda: BILL not in agent.jobs(), 2 * PATIENCE)
    counts = agent.world.times_sent(INVOICE), agent.world.times_sent(BILL)
    print("the reply was sent {} times, and the job ran {} times".format(*counts))
    done = site.restore("--rollback", "--until", "canary", "--json", status=None).json
    print(
        f"lastgood restore: down for {done['down_seconds']} s",
        [(step["step"], step["seconds"]) for step in done["steps"]],
    )
    return counts


def test_hermes_import_repeats_the_reply_and_the_job(hermes, set_up):
    hermes.start()
    counts = compare(
        hermes,
        set_up(hermes),
        lambda folder: hermes.cli("backup", "-o", folder / "backup.zip"),
        lambda archive: hermes.cli("import", "--force", archive),
    )
    assert counts == (2, 2)


def test_openclaw_restore_repeats_the_job(openclaw, set_up, tmp_path):
    def restore(archive):
        openclaw.environment["OPENCLAW_STATE_DIR"] = str(tmp_path / "unused")
        openclaw.cli("backup", "restore", archive, "--target", tmp_path / "unpacked")
        del openclaw.environment["OPENCLAW_STATE_DIR"]
        shutil.move(next((tmp_path / "unpacked").glob(f"*/payload/posix{openclaw.root}")), openclaw.root)

    openclaw.start()
    counts = compare(openclaw, set_up(openclaw), lambda to: openclaw.cli("backup", "create", "--output", to), restore)
    assert counts == (1, 2)
