"""The demo, from the checkout and from an installed package."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from lastgood.demo.demo_agent import FIRST_MESSAGE
from support.programs import eventually, program

pytestmark = [pytest.mark.slow, pytest.mark.cold_start]

CHECKOUT = Path(__file__).parents[2]


def demo_processes(scratch):
    return [process for process in psutil.process_iter(["cmdline"]) if str(scratch) in str(process.info["cmdline"])]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


def test_without_a_terminal_the_demo_plays_through_and_leaves_nothing(machine, scratch):
    output = machine.run("demo").stdout
    assert "Last good is snapshot 14" in output
    assert "[8/8] reopen" in output
    assert FIRST_MESSAGE in output
    assert (list(scratch.iterdir()), demo_processes(scratch)) == ([], [])
    assert not machine.home.state.exists()


def test_a_demo_that_is_killed_leaves_nothing_running(machine, scratch):
    with machine.start("demo") as demo:
        demo.stdout.readline()
        assert demo_processes(scratch)
        demo.kill()
    eventually(lambda: not demo_processes(scratch))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_demo_that_is_interrupted_leaves_nothing(machine, scratch, number):
    with machine.start("demo") as demo:
        eventually(lambda: demo_processes(scratch))
        demo.send_signal(number)
        demo.communicate()
    assert (list(scratch.iterdir()), demo_processes(scratch)) == ([], [])


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_works_when_installed_outside_the_checkout(tmp_path, scratch, source):
    """The libraries come from this environment, so nothing is downloaded."""
    project = tmp_path / "project"
    for name in ("backends", "console"):
        shutil.copytree(CHECKOUT / name, project / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, project / name)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, project], check=True)
        [package] = tmp_path.glob("*.whl")
    else:
        git = [program("git"), "-C", project, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
            subprocess.run([*git, *words], check=True)
        package = f"git+file://{project}"
    subprocess.run([*pip, "install", *offline, "--target", tmp_path / "installed", package], check=True)
    shutil.rmtree(project)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    # A path on PYTHONPATH has its .pth files ignored, so the checkout stays out of reach.
    environment = os.environ | {"PYTHONPATH": f"{tmp_path / 'installed'}:{sysconfig.get_path('purelib')}"}
    command = [tmp_path / "venv/bin/python", tmp_path / "installed/bin/lastgood", "demo"]
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, FIRST_MESSAGE in result.stdout) == (0, True), result.stderr
    assert (tmp_path / "installed/lastgood_console/console.tcss").exists()
