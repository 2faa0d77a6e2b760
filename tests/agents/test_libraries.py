"""State that LangGraph and the OpenAI Agents SDK write themselves."""

import subprocess

import pytest
from real import installed

from support.trees import sql

GRAPH = """
import sqlite3
from typing import TypedDict
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

class State(TypedDict):
    plan: str

def act(state):
    if state["plan"] == "fail":
        raise ValueError
    return {"plan": interrupt("May I?")} if state["plan"] == "ask" else state

graph = StateGraph(State).add_node("think", lambda state: state).add_node("act", act)
graph.add_edge(START, "think").add_edge("think", "act").add_edge("act", END)
saver = SqliteSaver(sqlite3.connect("data/threads", check_same_thread=False))

def run(thread, given, **options):
    try:
        return graph.compile(checkpointer=saver, **options).invoke(given, {"configurable": {"thread_id": thread}})
    except ValueError:
        return None
"""

SESSION = """
import asyncio
from agents import SQLiteSession

def add(session, *items):
    asyncio.run(SQLiteSession(session, "talk.db").add_items(list(items)))

def call(name):
    return {"type": "function_call", "call_id": name, "name": name, "arguments": "{}"}

def result(name):
    return {"type": "function_call_output", "call_id": name, "output": "done"}
"""


@pytest.fixture
def python(bare_site):
    (bare_site.root / "data").mkdir()
    program = installed("libraries/bin/python")
    return lambda code: subprocess.check_output([program, "-c", code], cwd=bare_site.root, text=True, env={})


def init(site):
    return site.run("init", "ada", "--root", site.root, "--vault", site.vault, "--kit", site.kit, "--json").json


def listed(site):
    return {item.summary: item.verdict for item in site.operator.held_work("ada")}


def test_langgraph_threads_are_listed_and_still_resume(bare_site, python):
    site = bare_site
    python(
        GRAPH + "run('done', {'plan': 'go'}); run('failed', {'plan': 'fail'})\n"
        "run('paused', {'plan': 'go'}, interrupt_before=['act'])\n"
        "[run(name, {'plan': 'ask'}) for name in ('waiting', 'answered later', 'answered')]\n"
        "run('answered', Command(resume='yes'))"
    )
    assert init(site)["runtime"] == "langgraph"
    site.backup()
    site.run("drill", "ada")
    python(GRAPH + "run('answered later', Command(resume='yes'))")
    site.restore()
    assert listed(site) == {
        "thread failed failed": "not done",
        "thread paused stopped before a node": "not done",
        "thread waiting waits for a person": "not done",
        "thread answered later waits for a person": "already done",
    }
    assert python(GRAPH + "print(run('waiting', Command(resume='yes')))").strip() == "{'plan': 'yes'}"
    sql(site.root / "data/threads", "UPDATE checkpoints SET checkpoint = x'' WHERE thread_id = 'done'")
    site.backup()
    assert "Each checkpoint has its state" in site.run("drill", "ada", status=2).text


def test_the_agents_sdks_unanswered_calls_are_listed_and_a_broken_row_fails_the_drill(bare_site, python):
    site = bare_site
    python(SESSION + "add('a', call('pay'), result('pay'), call('send')); add('b', call('pay'), call('book'))")
    assert init(site)["runtime"] == "openai-agents"
    site.backup()
    python(SESSION + "add('b', result('book'))")
    site.restore()
    assert listed(site) == {"a: send{}": "not done", "b: pay{}": "not done", "b: book{}": "already done"}
    assert sql(site.root / "talk.db", "SELECT count(*) FROM agent_messages") == [(5,)]
    assert "Resume it in your application" in site.run("held", "release", "ada", "--all", status=1).stdout
    sql(site.root / "talk.db", "UPDATE agent_messages SET message_data = '{' WHERE id = 1")
    site.backup()
    assert "'Each message is JSON' fails in talk.db: not so for 1 row" in site.run("drill", "ada", status=2).text
