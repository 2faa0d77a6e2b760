"""The observations as an MCP server on standard input and output. It runs beside the agent, with no other power."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from lastgood import __version__
from lastgood.base.home import Home
from lastgood.config.settings import Agent
from lastgood.errors import LastgoodError
from lastgood.observations import ObservationError, Observations
from lastgood.state.walk import real_root
from lastgood.world.facts import budgets
from lastgood.world.gate import status_of

_INSTRUCTIONS = "Call `gate` before you act. If it is closed, read `briefing`, look for yourself, and `confirm`."


@contextmanager
def _told_to_the_agent() -> Iterator[None]:
    try:
        yield
    except (ObservationError, LastgoodError, OSError) as error:
        raise ToolError(str(error)) from error


def serve(agent: Agent, home: Home) -> None:
    root, classes = real_root(agent), budgets(agent.classes)
    server = MCPServer("lastgood", instructions=_INSTRUCTIONS, version=__version__, log_level="WARNING")

    @server.tool()
    def observe(key: str, value: str, kind: str, request: str | None = None) -> str:
        """Record what you saw. `kind` is path (never expires), service (five minutes), response (this `request`
        only), or a class of the operator's. Use rejected for an approach that you ruled out, and distrusted for a
        tool, with the reason as the value."""
        with _told_to_the_agent():
            Observations(root, classes, request).observe(key, value, kind)
        return "recorded"

    @server.tool()
    def facts(request: str | None = None) -> list[dict[str, Any]]:
        """All that you recorded, each with its age. A stale fact is not fetched again for you: look yourself."""
        with _told_to_the_agent():
            return [fact._asdict() for fact in Observations(root, classes, request).facts()]

    @server.tool()
    def gate() -> dict[str, Any]:
        """Whether you may act. If not: the briefing's id and the keys that you must confirm, or what is missing."""
        with _told_to_the_agent():
            return status_of(agent, home).as_json()

    @server.tool()
    def briefing(everything: bool = False) -> str:
        """How the world changed while you were away. With `everything`, in full, as JSON."""
        file = root / (agent.briefing + (".json" if everything else ".md"))
        return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else "There is no briefing."

    @server.tool()
    def confirm(briefing: str, answers: dict[str, str]) -> str:
        """Report, for each key that `gate` lists, the value that you now observe yourself."""
        with _told_to_the_agent():
            Observations(root).confirm(briefing, answers)
        return "Recorded. lastgood compares it with its own probes, and then opens the gate."

    server.run()
