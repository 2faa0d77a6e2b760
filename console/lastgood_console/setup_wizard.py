"""Setting an agent up, one question at a time."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from textual.content import Content

from lastgood.config.settings import AgentSettings
from lastgood.errors import LastgoodError
from lastgood.operator import Operator
from lastgood_console import wording
from lastgood_console.dialogs import Ask, Notice
from lastgood_console.shared_state import SharedState
from lastgood_console.tasks import Task

if TYPE_CHECKING:
    from lastgood.admin.setup.initialisation import SetUp
    from lastgood.admin.setup.proposal import Proposal
    from lastgood.admin.setup.recognition import InstalledAgent

_WHICH_FOLDER = "Which folder holds its state?"


class SettingUp:
    def __init__(self, shared: SharedState, operator: Operator) -> None:
        self._shared = shared
        self._operator = operator
        self._answers: list[str] = []
        #: Those of an attempt that failed.
        self._earlier: list[str] = []

    def begin(self) -> None:
        self._shared.tasks.start(
            Task("Looking for agents", lambda _: self._operator.installed_agents(), self._ask_root)
        )

    def _ask(self, body: list[str], prompt: str, default: str, then: Callable[[], object]) -> None:
        def answered(typed: str) -> None:
            self._answers.append(typed)
            then()

        default = self._earlier[len(self._answers)] if self._earlier else default
        self._shared.ask(Ask(f"Set up, {len(self._answers) + 1} of 5", body, prompt, default=default), answered)

    def _ask_root(self, found: "list[InstalledAgent]") -> None:
        body = [f"Found {one.title} in {one.root}." for one in found] or ["No known agent was found on this machine."]
        body.append("For one on another machine, type SSH_HOST:FOLDER.")
        self._ask(body, _WHICH_FOLDER, found[0].root if found else "", self._ask_name)

    def _ask_again(self, error: LastgoodError) -> None:
        self._earlier, self._answers = self._answers, []
        body = [error.message, error.hint, "Enter keeps each answer that was right."]
        self._ask(body, _WHICH_FOLDER, "", self._ask_name)

    def _ask_name(self) -> None:
        name = Path(self._answers[0]).name.lstrip(".")
        self._ask(["You will type it to confirm a restore."], "What shall it be called?", name, self._ask_vault)

    def _ask_vault(self) -> None:
        body = ["A folder on the agent's machine, or an ssh://, sftp:// or s3:// address. You can add more later."]
        self._ask(body, "Where do backups go?", "~/lastgood-vault", self._ask_kit)

    def _ask_kit(self) -> None:
        body = ["With the vault, this one file brings everything back after every machine is lost."]
        self._ask(body, "Where shall the recovery kit be written?", f"~/{self._answers[1]}-kit.txt", self._look)

    def _look(self) -> None:
        place, name, vault, _ = self._answers
        host, _, root = place.partition(":") if ":" in place.partition("/")[0] else ("", "", place)
        wanted = AgentSettings(root=root, vaults=(vault,), owner="", host=host or None)
        self._shared.tasks.start(
            Task("Looking at it", lambda _: self._operator.propose(name, wanted), self._confirm, self._ask_again)
        )

    def _confirm(self, proposal: "Proposal") -> None:
        def init(_: str) -> None:
            name, kit = self._answers[1], Path(self._answers[3])
            self._shared.tasks.start(
                Task(
                    "Setting up",
                    lambda _: self._operator.init(name, proposal.settings, kit),
                    self._done,
                    self._ask_again,
                    writes=True,
                )
            )

        body = [*proposal.lines(), "The kit gets no passphrase here. For one, use 'lastgood init'."]
        self._shared.ask(Ask("Set up, 5 of 5", body, "Type yes to set it up.", expected="yes"), init)

    def _done(self, done: "SetUp") -> None:
        self._shared.start()
        body: list[str | Content] = [
            wording.strong(f"Move {done.kit} off this machine now."),
            "Once this machine is lost, nothing else opens the backups.",
            "Next: b takes the first backup, and d proves it.",
            f"For every night: lastgood schedule install {done.agent}",
        ]
        self._shared.show(Notice(f"{done.agent} is set up", body))
