"""The real OpenClaw. Its gateway holds the first conversation, and its SDK and commands write the rest."""

import shutil
import time
from pathlib import Path

from corpus.driver import Driver, stop_gateway
from corpus.subject import Place, Subject, query

HERE = Path(__file__).parent


class OpenClaw(Subject):
    FOLDER, MESSAGES = ".openclaw", "transcript_events"
    config = Place("openclaw.json")
    database = Place("agents/main/agent/openclaw-agent.sqlite")
    shared_database = Place("state/openclaw.sqlite")
    instructions = Place("workspace/AGENTS.md")
    identity = Place("workspace/IDENTITY.md")
    media = Place("media/inbound")
    browser = Place("browser/openclaw/user-data")

    def __init__(self, folder, calendar, install):
        """`install` is given a home and variables, and returns the real agent that it has set up there."""
        super().__init__(folder, calendar)
        self._folder, self._driver, self._clock_day = folder, None, None
        self._shift_file = folder / "clock-shift"
        self._set_clock()
        variables = {
            "NODE_OPTIONS": f'--require "{HERE / "shifted_clock.cjs"}"',
            "CLOCK_SHIFT_FILE": str(self._shift_file),
        }
        self._real = install(self.home, variables)
        self._templates = {file.name: file.read_text() for file in self.workspace.glob("*.md")}
        self._run_the_gateway()

    def _set_clock(self):
        """Within a day the clock runs on, so that it never goes back."""
        if self._clock_day is None or abs(self.now - self._clock_day).total_seconds() > 600:
            self._clock_day = self.now
            draft = self._shift_file.with_suffix(".new")
            draft.write_text(str(round((self.now.timestamp() - time.time()) * 1000)))
            draft.replace(self._shift_file)

    def _run_the_gateway(self):
        try:
            self._real.start()
            self._real.ask("hello", "hello")
        finally:
            stop_gateway(self._real)
        # A copy of its web pages, which is never backed up, and would take most of the time to put back.
        shutil.rmtree(self.root / "cache/control-ui-assets", ignore_errors=True)

    def stop(self):
        if self._driver:
            self._driver.close()
        self._driver = self._clock_day = None

    close = stop

    def do(self, action, **arguments):
        self._set_clock()
        if not self._driver:
            installed = self._real.program.parents[1]
            command = [installed / "node/bin/node", HERE / "openclaw_driver.mjs", installed / "node_modules/openclaw"]
            self._driver = Driver(command, self._real.environment, self._folder / "driver.log")
        self._driver.ask(action, self.now, **arguments)

    def cli(self, *words):
        self.stop()
        self._set_clock()
        return self._real.cli(*words)

    def template(self, name):
        return self._templates[name]

    def reset_config(self):
        self.config.unlink()
        self.cli("config", "set", "gateway.mode", "local")
        assert "telegram" not in self.config.read_text()

    def personalise(self):
        super().personalise()
        self.identity.write_text(f"# IDENTITY.md\n\n- **Name:** Ada\n- **Vibe:** {self.prose.paragraph(2, 3)}\n")
        self.instructions.write_text(f"{self.template('AGENTS.md')}\n## House rules\n\n{self.prose.bullets(25)}")
        (self.workspace / "BOOTSTRAP.md").unlink(missing_ok=True)

    def chat(self, conversations):
        """In the main session, which /new sometimes begins again, in the dashboard, or with a subagent."""
        prose = self.prose
        for _ in range(conversations):
            key = prose.choice(("main", "main", "dashboard", "dashboard", "subagent"))
            key += "" if key == "main" else f":{prose.randbytes(8).hex()}"
            texts = [prose.paragraph(1, 4) for _ in range(2 * prose.randint(1, 5))]
            # A long answer is stored compressed.
            texts[-1] = prose.paragraph(20, 40) if prose.random() < 0.2 else texts[-1]
            self.do("chat", key=key, texts=texts, isNew=prose.random() < 0.3)

    def conversations(self):
        """The keys of those in the dashboard, oldest first."""
        keys = "SELECT session_key FROM session_nodes WHERE session_key LIKE '%:dashboard:%' ORDER BY updated_at"
        return [key for (key,) in query(self.database, keys)]

    def owners_jobs(self):
        names = "SELECT name FROM cron_jobs WHERE job_json ->> 'declarationKey' IS NULL ORDER BY name"
        return [name for (name,) in query(self.shared_database, names)]

    def add_job(self, name, hours, once=False):
        self.do("addJob", name=name, prompt=self.prose.paragraph(1, 3), hours=hours, once=once)

    def remove_job(self, name):
        self.do("removeJobs", names=[name])

    def run_jobs(self):
        self.do("runJobs", answers=[self.prose.paragraph(1, 3) for _ in range(12)])

    def prune(self):
        self.do("cleanUp")

    def delete_a_conversation(self):
        self.do("deleteSession", sessionKey=self.conversations()[-5])

    def vacuum(self):
        for database in (self.database, self.shared_database):
            query(database, "VACUUM")

    def habits(self):
        """Indexing takes up to half a minute, so it is done once."""
        return [(self._index_the_memory, 365, 50)]

    def _index_the_memory(self):
        self.cli("memory", "index", "--force", "--agent", "main")

    def upgrade(self):
        """What `openclaw update` does to the state. Only one version is installed, so the schemas stay."""
        self.cli("doctor", "--fix", "--non-interactive")
