"""Runs in Hermes' own Python. Each request gets a fork, so that nothing stays open or cached between two."""

import datetime
import importlib
import json
import os
import sys
import time
import traceback
import uuid

IMPORTED_ONCE = """
agent.curator agent.secret_scope cron.lifecycle_guard cron.scheduler gateway.platforms.base gateway.status
hermes_cli.kanban_db hermes_cli.managed_scope hermes_cli.plugins hermes_cli.runtime_provider hermes_state
tools.mcp_tool tools.memory_tool tools.skill_manager_tool tools.write_approval
"""
real_time, real_datetime = time.time, datetime.datetime
shift = 0.0


class AnyDatetime(type):
    def __instancecheck__(cls, instance):
        return isinstance(instance, real_datetime)


class ShiftedDatetime(real_datetime, metaclass=AnyDatetime):
    @classmethod
    def now(cls, tz=None):
        return real_datetime.fromtimestamp(time.time(), tz)


def hermes(module):
    """Hermes is imported only once its clock has been replaced."""
    return importlib.import_module(module)


def succeeded(reply):
    assert json.loads(reply)["success"], reply


def chat(turns, source, prompt, session=None):
    """What Hermes stores of a conversation, without the wait for a model."""
    database = hermes("hermes_state").SessionDB()
    session = session or f"{ShiftedDatetime.now():%Y%m%d_%H%M%S}_{uuid.uuid4().hex[:8]}"
    database.create_session(session, source, model="fake-1", system_prompt=prompt)
    for turn in turns:
        database.append_message(session, **turn)
    database.update_token_counts(session, input_tokens=900 * len(turns), output_tokens=60 * len(turns), model="fake-1")
    database.end_session(session, "cron_complete" if source == "cron" else "session_reset")
    database.close()


def compress(session, summary):
    database = hermes("hermes_state").SessionDB()
    database.archive_and_compact(session, [{"role": "user", "content": summary}])
    database.close()


def memory(target, operations):
    tool = hermes("tools.memory_tool")
    succeeded(tool.memory_tool(target=target, operations=operations, store=tool.load_on_disk_store()))


def skill(**arguments):
    succeeded(hermes("tools.skill_manager_tool").skill_manage(action=arguments.pop("verb"), **arguments))


def leave_to_the_curator(name):
    hermes("tools.skill_usage").mark_agent_created(name)


def add_job(**job):
    hermes("cron.jobs").create_job(deliver="local", **job)


def remove_job(name):
    assert hermes("cron.jobs").remove_job(name)


def tick(answers, prompt):
    """The scheduler and the housekeeping are Hermes' own. Only the model's turn is replaced."""

    def run_job(job, **_):
        answer = answers.pop()
        turns = [{"role": "user", "content": job["prompt"]}, {"role": "assistant", "content": answer}]
        chat(turns, "cron", prompt, f"cron_{job['id']}_{ShiftedDatetime.now():%Y%m%d_%H%M%S}")
        return (
            True,
            f"# Cron Job: {job['name']}\n\n## Prompt\n\n{job['prompt']}\n\n## Response\n\n{answer}\n",
            answer,
            None,
        )

    scheduler = hermes("cron.scheduler")
    scheduler.run_job = run_job
    scheduler.tick(verbose=False)
    hermes("gateway.platforms.base").cleanup_image_cache()
    hermes("agent.curator").apply_automatic_transitions()


def add_task(title, body, is_done):
    kanban = hermes("hermes_cli.kanban_db")
    with kanban.connect_closing() as board:
        task = kanban.create_task(board, title=title, body=body)
        if is_done:
            kanban.complete_task(board, task, result=body)


def pair(person, name):
    store = hermes("gateway.pairing").PairingStore()
    assert store.approve_code("signal", store.generate_code("signal", person, name))


def reset_config():
    config = hermes("hermes_cli.config")
    config.get_config_path().unlink()
    config.save_config(config.DEFAULT_CONFIG)


def migrate_config():
    hermes("hermes_cli.config").migrate_config(interactive=False, quiet=True)


def default_soul():
    return hermes("hermes_cli.default_soul").DEFAULT_SOUL_MD


def cli(words):
    sys.argv = ["hermes", *words]
    try:
        hermes("hermes_cli.main").main()
    except SystemExit as end:
        if end.code:
            raise


def answer(request):
    global shift
    shift = request["now"] - real_time()
    try:
        return {"result": globals()[request["action"]](**request["arguments"])}
    except BaseException:
        return {"error": traceback.format_exc()}


def serve():
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    time.time, datetime.datetime = lambda: real_time() + shift, ShiftedDatetime
    for module in IMPORTED_ONCE.split():
        hermes(module)
    for line in requests:
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        else:
            print(json.dumps(answer(json.loads(line))), file=replies, flush=True)
            sys.stdout.flush()
            os._exit(0)


if __name__ == "__main__":
    serve()
