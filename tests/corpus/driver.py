"""A process that holds a real agent's own code, and does what it is asked in lines of JSON."""

import json
import subprocess
from contextlib import suppress

import psutil


def stop_gateway(real):
    """A clean stop, so that the state is as the agent leaves it."""
    running = real.processes()
    for process in running:
        with suppress(psutil.Error):
            process.terminate()
    psutil.wait_procs(running, 30)
    real.kill()


class Driver:
    """Starting a real agent takes seconds, so a year could not be played through its command line alone."""

    def __init__(self, command, environment, log):
        self._log = log
        with log.open("a") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self._process = subprocess.Popen(command, env=environment, cwd=log.parent, text=True, **pipes)

    def ask(self, action, now, **arguments):
        request = {"action": action, "now": now.timestamp(), "arguments": arguments}
        print(json.dumps(request), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, f"The driver ended during '{action}': {self._log.read_text()[-3000:]}"
        reply = json.loads(line)
        assert "error" not in reply, f"'{action}' failed: {reply['error']}\n{self._log.read_text()[-1500:]}"
        return reply.get("result")

    def close(self):
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=30)
        self._process.kill()
        self._process.wait()
