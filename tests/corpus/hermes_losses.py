"""What Hermes Agent can lose."""

import json
import shutil

import yaml

from corpus import harms
from corpus.common_losses import COMMON
from corpus.losses import Losses
from corpus.subject import query

HERMES = Losses(COMMON)


def edit_jobs(agent, change):
    schedule = json.loads(agent.jobs.read_text())
    changed = change(schedule["jobs"])
    assert changed != schedule["jobs"]
    agent.jobs.write_text(json.dumps(schedule | {"jobs": changed}, indent=2))


def add_a_profile(agent):
    agent.cli("profile", "create", "work", "--clone-all", "--no-alias")


@HERMES.add
def memory_reset_by_its_own_command(agent):
    agent.cli("memory", "reset", "--yes")
    assert not agent.memory.exists()


@HERMES.add
def memory_tool_removes_all_but_two_entries(agent):
    agent.forget(agent.facts()[2:])


@HERMES.add
def memory_tool_removes_entries_over_weeks(agent):
    yield from harms.nightly(agent, harms.shuffled(agent, agent.facts()), 24, agent.forget)


@HERMES.add
def memory_overwritten_by_the_profile_of_the_owner(agent):
    shutil.copyfile(agent.profile, agent.memory)


@HERMES.add
def profile_of_the_owner_emptied(agent):
    agent.profile.write_text("")


@HERMES.add
def soul_emptied(agent):
    agent.soul.write_text("")


@HERMES.add
def configuration_replaced_by_the_one_key_that_was_to_change(agent):
    agent.config.write_text(yaml.safe_dump({"display": {"compact": True}}))


@HERMES.add
def configuration_indented_with_a_tab(agent):
    agent.config.write_text(agent.config.read_text().replace("\n  ", "\n\t", 1))


@HERMES.add
def jobs_all_removed_by_the_agent(agent):
    for job in json.loads(agent.jobs.read_text())["jobs"]:
        agent.remove_job(job["id"])


@HERMES.add
def jobs_file_lost_and_begun_again_with_one_job(agent):
    agent.jobs.unlink()
    agent.add_job("call the plumber", hours=24)


@HERMES.add
def jobs_lose_their_prompts(agent):
    edit_jobs(agent, lambda jobs: [job | {"prompt": ""} for job in jobs])


@HERMES.add
def jobs_file_cut_short(agent):
    harms.cut_short(agent.jobs)


@HERMES.add
def cron_folder_deleted(agent):
    shutil.rmtree(agent.jobs.parent)


@HERMES.add
def scripts_deleted(agent):
    harms.empty_folder(agent.scripts)


@HERMES.add
def skills_keep_only_their_front_matter(agent):
    for file in harms.files_in(agent.skills, "SKILL.md"):
        file.write_text(file.read_text().partition("\n# ")[0] + "\n")


@HERMES.add
def skills_deleted_one_each_night(agent):
    def delete(names):
        for name in names:
            agent.remove_skill(name)

    names = [file.parent.name for file in harms.files_in(agent.skills, "SKILL.md")]
    yield from harms.nightly(agent, names, len(names), delete)


@HERMES.add
def paired_people_forgotten(agent):
    for file in harms.files_in(agent.root, "*-approved.json"):
        file.write_text("{}")


@HERMES.add
def every_ended_session_pruned_by_a_wrong_age(agent):
    agent.cli("sessions", "prune", "--older-than", "0", "--yes")
    assert len(agent.conversations()) < 3


@HERMES.add
def newest_month_pruned_instead_of_the_oldest(agent):
    before = len(agent.conversations())
    agent.cli("sessions", "prune", "--newer-than", "30d", "--yes")
    assert len(agent.conversations()) < before * 0.75


@HERMES.add
def conversations_deleted_here_and_there_over_weeks(agent):
    def delete(sessions):
        for table, column in (("messages", "session_id"), ("session_model_usage", "session_id"), ("sessions", "id")):
            statement = f"DELETE FROM {table} WHERE {column} IN (SELECT value FROM json_each(?))"
            harms.change_rows(agent.database, statement, json.dumps(sessions))

    yield from harms.nightly(agent, harms.shuffled(agent, agent.conversations()), 21, delete)


@HERMES.add
def text_of_the_messages_set_to_null(agent):
    harms.change_rows(agent.database, "UPDATE messages SET content = NULL")


@HERMES.add
def text_of_the_messages_redacted_over_weeks(agent):
    def redact(rows):
        statement = "UPDATE messages SET content = '[REDACTED]' WHERE id IN (SELECT value ->> 0 FROM json_each(?))"
        harms.change_rows(agent.database, statement, json.dumps(rows))

    yield from harms.nightly(agent, harms.shuffled(agent, query(agent.database, "SELECT id FROM messages")), 21, redact)


@HERMES.add
def everything_that_the_owner_said_deleted(agent):
    harms.change_rows(agent.database, "DELETE FROM messages WHERE role = 'user'")


@HERMES.add
def sessions_deleted_and_their_messages_orphaned(agent):
    harms.change_rows(agent.database, "DELETE FROM sessions")


@HERMES.add
def a_page_of_messages_overwritten_by_a_log_line(agent):
    pages = harms.pages_of(agent.database, "messages", "leaf")[5:6]
    harms.overwrite_pages(agent.database, pages, lambda size: (b"INFO gateway.run: polling\n" * size)[:size])


@HERMES.add
def kanban_board_deleted_and_made_anew(agent):
    harms.delete_database(agent.board)
    agent.cli("kanban", "init")


@HERMES.add
def kanban_board_corrupt(agent):
    harms.overwrite_pages(agent.board, harms.pages_of(agent.board, "tasks", "leaf")[:1])


@HERMES.add
def whole_home_rolled_back(agent):
    harms.put_back_old(agent, agent.root)


@HERMES.add_with(given=add_a_profile)
def named_profile_deleted(agent):
    shutil.rmtree(agent.root / "profiles/work")


@HERMES.add_with(given=add_a_profile)
def memory_of_a_named_profile_emptied(agent):
    harms.rewrite(agent.root / "profiles/work/memories/MEMORY.md", lambda content: b"")
