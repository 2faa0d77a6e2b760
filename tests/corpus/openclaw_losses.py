"""What OpenClaw can lose."""

import json
import shutil

from corpus import harms
from corpus.common_losses import COMMON
from corpus.losses import Losses
from corpus.subject import query

OPENCLAW = Losses(COMMON)
BLANKING = """
UPDATE transcript_events SET event_json = json_set(event_json, '$.message.content', '')
WHERE event_json ->> 'type' = 'message'
"""


def delete_windows(agent, condition, *values):
    """A window is one conversation. Whatever hangs on it goes too, as it would in OpenClaw."""
    statement = f"PRAGMA foreign_keys = ON; DELETE FROM session_windows WHERE {condition}"
    harms.change_rows(agent.database, statement, *values)


@OPENCLAW.add
def memory_replaced_by_the_note_of_one_day(agent):
    shutil.copyfile(harms.files_in(agent.notes)[-1], agent.memory)


@OPENCLAW.add
def memory_rewritten_from_a_truncated_reading(agent):
    text = agent.memory.read_text()
    agent.memory.write_text(f"{text[: len(text) // 5]}\n[...truncated...]\n{text[-len(text) // 10 :]}")


@OPENCLAW.add
def memory_loses_lines_over_weeks(agent):
    def drop(lines):
        agent.memory.write_text(
            "".join(line for line in agent.memory.read_text().splitlines(True) if line not in lines)
        )

    facts = agent.memory.read_text().splitlines(keepends=True)[2:]
    yield from harms.nightly(agent, harms.shuffled(agent, facts), 21, drop)


@OPENCLAW.add
def memory_put_back_to_its_first_commit(agent):
    first = agent.git("rev-list", "--max-parents=0", "HEAD").strip()
    agent.git("checkout", first, "--", agent.memory.name)


@OPENCLAW.add
def profile_of_the_owner_reset_to_the_template(agent):
    agent.profile.write_text(agent.template("USER.md"))


@OPENCLAW.add
def identity_and_house_rules_reset_to_the_templates(agent):
    for file in (agent.identity, agent.instructions):
        file.write_text(agent.template(file.name))


@OPENCLAW.add
def daily_notes_deleted(agent):
    shutil.rmtree(agent.notes)


@OPENCLAW.add
def daily_notes_keep_only_their_headings(agent):
    for file in harms.files_in(agent.notes):
        harms.rewrite(file, lambda content: content.splitlines(keepends=True)[0])


@OPENCLAW.add
def daily_notes_emptied_over_weeks(agent):
    def empty(files):
        for file in files:
            file.write_text("")

    yield from harms.nightly(agent, harms.shuffled(agent, harms.files_in(agent.notes)), 21, empty)


@OPENCLAW.add
def workspace_lost_and_seeded_anew(agent):
    harms.empty_folder(agent.workspace)
    for file in (agent.instructions, agent.soul, agent.identity, agent.profile):
        file.write_text(agent.template(file.name))
    agent.git("init")


@OPENCLAW.add
def workspace_reset_hard_to_an_early_commit(agent):
    agent.git("reset", "--hard", agent.git("rev-list", "--reverse", "HEAD").split()[2])


@OPENCLAW.add
def git_folder_deleted(agent):
    shutil.rmtree(agent.workspace / ".git")


@OPENCLAW.add
def git_pack_cut_short(agent):
    for pack in harms.files_in(agent.workspace / ".git", "*.pack"):
        harms.cut_short(pack)


@OPENCLAW.add
def skills_emptied_by_a_failed_update(agent):
    for file in harms.files_in(agent.skills, "SKILL.md"):
        file.write_text("")


@OPENCLAW.add
def configuration_loses_its_channels_and_models(agent):
    config = json.loads(agent.config.read_text().removeprefix("// a comment of the user's"))
    for section in ("channels", "models", "memory"):
        del config[section]
    agent.config.write_text(json.dumps(config, indent=2))


@OPENCLAW.add
def configuration_emptied(agent):
    agent.config.write_text("")


@OPENCLAW.add
def jobs_of_the_owner_gone_while_its_own_remain(agent):
    agent.do("removeJobs", names=agent.owners_jobs())
    assert not agent.owners_jobs()


@OPENCLAW.add
def jobs_all_deleted(agent):
    harms.change_rows(agent.shared_database, "DELETE FROM cron_jobs")


@OPENCLAW.add
def jobs_lose_their_messages(agent):
    harms.change_rows(
        agent.shared_database, "UPDATE cron_jobs SET job_json = json_remove(job_json, '$.payload.message')"
    )


@OPENCLAW.add
def shared_database_deleted_and_made_anew_by_the_agent(agent):
    harms.delete_database(agent.shared_database)
    agent.add_job("call the plumber", hours=24)
    assert agent.owners_jobs() == ["call the plumber"]


@OPENCLAW.add
def page_of_the_jobs_zeroed(agent):
    harms.overwrite_pages(agent.shared_database, harms.pages_of(agent.shared_database, "cron_jobs", "leaf")[:1])


@OPENCLAW.add
def folder_of_the_agent_deleted(agent):
    shutil.rmtree(agent.root / "agents/main")


@OPENCLAW.add
def transcripts_deleted_while_their_sessions_remain(agent):
    harms.change_rows(agent.database, "PRAGMA foreign_keys = ON; DELETE FROM transcript_events")


@OPENCLAW.add
def text_of_the_transcripts_blanked(agent):
    harms.change_rows(agent.database, BLANKING)


@OPENCLAW.add
def text_of_the_transcripts_blanked_over_weeks(agent):
    def blank(rows):
        chosen = "AND rowid IN (SELECT value ->> 0 FROM json_each(?))"
        harms.change_rows(agent.database, BLANKING + chosen, json.dumps(rows))

    rows = query(agent.database, "SELECT rowid FROM transcript_events WHERE event_json ->> 'type' = 'message'")
    yield from harms.nightly(agent, harms.shuffled(agent, rows), 21, blank)


@OPENCLAW.add
def every_conversation_but_the_current_ones_lost(agent):
    current = "SELECT current_session_id FROM session_nodes WHERE session_key NOT LIKE '%:dashboard:%'"
    delete_windows(agent, f"session_id NOT IN ({current})")


@OPENCLAW.add
def main_session_loses_all_its_history(agent):
    delete_windows(agent, "session_key = 'agent:main:main'")


@OPENCLAW.add
def conversations_deleted_here_and_there_over_weeks(agent):
    def delete(rows):
        delete_windows(agent, "session_id IN (SELECT value ->> 0 FROM json_each(?))", json.dumps(rows))

    ended = """
    SELECT session_id FROM session_windows
    WHERE session_key LIKE '%:dashboard:%' OR session_id NOT IN (SELECT current_session_id FROM session_nodes)
    """
    yield from harms.nightly(agent, harms.shuffled(agent, query(agent.database, ended)), 21, delete)


@OPENCLAW.add
def whole_state_rolled_back(agent):
    harms.put_back_old(agent, agent.root)
