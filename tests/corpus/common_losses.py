"""The losses that every subject suffers."""

import shutil

from corpus import harms
from corpus.losses import Losses
from corpus.subject import query

COMMON = Losses()


@COMMON.add
def memory_emptied(agent):
    agent.memory.write_text("")


@COMMON.add
def memory_gutted_to_its_first_lines(agent):
    agent.memory.write_text("".join(agent.memory.read_text().splitlines(keepends=True)[:3]))


@COMMON.add
def memory_zero_filled_by_a_power_cut(agent):
    harms.zero_fill(agent.memory)


@COMMON.add
def memory_deleted(agent):
    agent.memory.unlink()


@COMMON.add
def memory_overwritten_by_what_should_have_been_appended(agent):
    agent.memory.write_text(agent.prose.bullets(2))


@COMMON.add_with(young=True)
def young_memory_emptied(agent):
    agent.memory.write_text("")


@COMMON.add
def soul_reset_to_the_template(agent):
    agent.soul.write_text(agent.template(agent.soul.name))


@COMMON.add
def configuration_cut_short_by_a_full_disk(agent):
    harms.cut_short(agent.config, 0.15)


@COMMON.add
def configuration_deleted(agent):
    agent.config.unlink()


@COMMON.add
def configuration_reset_to_defaults(agent):
    agent.reset_config()


@COMMON.add
def database_cut_short(agent):
    harms.cut_short(harms.settled(agent.database))


@COMMON.add
def database_header_lost(agent):
    harms.rewrite(harms.settled(agent.database), lambda content: bytes(100) + content[100:])


@COMMON.add
def top_page_of_the_messages_zeroed(agent):
    [(page,)] = query(agent.database, "SELECT rootpage FROM sqlite_master WHERE name = ?", agent.MESSAGES)
    harms.overwrite_pages(agent.database, [page])


@COMMON.add
def database_replaced_by_an_old_copy(agent):
    harms.replace_database(agent.database, agent.old_root / agent.database.relative_to(agent.root))


@COMMON.add
def database_deleted_and_made_anew_by_the_agent(agent):
    harms.delete_database(agent.database)
    agent.chat(1)


@COMMON.add
def skills_deleted(agent):
    shutil.rmtree(agent.skills)


@COMMON.add
def git_history_wiped_and_begun_again(agent):
    shutil.rmtree(agent.workspace / ".git")
    agent.git("init")
    agent.commit()


@COMMON.add
def ransomware_encrypts_everything_in_place(agent):
    for file in harms.files_in(agent.root):
        harms.encrypt(file)
