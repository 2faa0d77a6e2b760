"""What an agent of no known kind can lose."""

import json
import shutil
import sqlite3
from contextlib import closing

from corpus import harms
from corpus.common_losses import COMMON
from corpus.losses import Losses
from corpus.subject import query

GENERIC = Losses(COMMON)


@GENERIC.add
def memory_replaced_by_an_error_from_the_model(agent):
    agent.memory.write_text('{"error": {"type": "rate_limit_error", "message": "Too many requests"}}\n')


@GENERIC.add
def memory_replaced_by_a_line_repeated_in_a_loop(agent):
    agent.memory.write_text("- I should update my memory file.\n" * 400)


@GENERIC.add
def memory_turned_into_a_folder_by_a_container_mount(agent):
    agent.memory.unlink()
    agent.memory.mkdir()


@GENERIC.add
def memory_replaced_by_a_link_to_itself(agent):
    agent.memory.unlink()
    agent.memory.symlink_to(agent.memory.name)


@GENERIC.add
def configuration_left_with_conflict_markers(agent):
    agent.config.write_text(f"<<<<<<< HEAD\n{agent.config.read_text()}\n=======\n{{}}\n>>>>>>> origin/main\n")


@GENERIC.add
def configuration_saved_as_null(agent):
    agent.config.write_text("null\n")


@GENERIC.add
def jobs_saved_as_an_empty_list(agent):
    agent.jobs.write_text("[]")


@GENERIC.add
def transcripts_deleted(agent):
    shutil.rmtree(agent.transcripts)


@GENERIC.add
def transcripts_emptied_by_a_log_rotator(agent):
    for file in harms.files_in(agent.transcripts):
        file.write_text("")


@GENERIC.add
def transcripts_keep_only_their_last_line(agent):
    for file in harms.files_in(agent.transcripts):
        harms.rewrite(file, lambda content: content.splitlines(keepends=True)[-1])


@GENERIC.add
def recent_transcripts_end_in_zeros_after_a_crash(agent):
    for file in harms.files_in(agent.transcripts)[-10:]:
        harms.rewrite(file, lambda content: content[:200].ljust(len(content), b"\0"))


@GENERIC.add
def transcripts_converted_to_records_without_text(agent):
    for file in harms.files_in(agent.transcripts):
        turns = [json.loads(line) | {"body": "[object Object]"} for line in file.read_text().splitlines()]
        file.write_text("".join(json.dumps(turn) + "\n" for turn in turns))


@GENERIC.add
def media_deleted(agent):
    harms.empty_folder(agent.media)


@GENERIC.add
def media_replaced_by_git_lfs_pointers(agent):
    for file in harms.files_in(agent.media):
        digest, size = agent.prose.randbytes(32).hex(), file.stat().st_size
        file.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {size}\n")


@GENERIC.add
def media_mangled_by_being_read_as_text(agent):
    for file in harms.files_in(agent.media):
        harms.rewrite(file, lambda content: content.decode(errors="replace").encode())


@GENERIC.add
def notes_evicted_to_cloud_placeholders(agent):
    for file in harms.files_in(agent.notes):
        file.rename(file.with_name(f".{file.name}.icloud")).write_bytes(b"bplist00" + bytes(150))


@GENERIC.add
def notes_all_overwritten_with_the_same_text(agent):
    text = agent.prose.document("Notes", 3)
    for file in harms.files_in(agent.notes):
        file.write_text(text)


@GENERIC.add
def notes_deleted_on_a_day_when_more_files_arrive(agent):
    count = len(harms.files_in(agent.notes))
    harms.empty_folder(agent.notes)
    for number in range(2 * count):
        (agent.workspace / f"downloads/page-{number}.html").write_text(agent.prose.paragraph(10, 30))


@GENERIC.add
def notes_deleted_over_weeks(agent):
    yield from harms.nightly(agent, harms.shuffled(agent, harms.files_in(agent.notes)), 24, harms.delete_files)


@GENERIC.add
def ransomware_renames_the_documents_and_leaves_a_note(agent):
    for file in harms.files_in(agent.workspace, "*.md"):
        harms.encrypt(file.rename(file.with_name(f"{file.name}.locked")))
    (agent.workspace / "HOW_TO_RECOVER.txt").write_text("Your files are encrypted.\n")


@GENERIC.add
def ransomware_encrypts_only_the_start_of_notes_and_photos(agent):
    for file in harms.files_in(agent.notes) + harms.files_in(agent.media):
        harms.rewrite(file, lambda content: agent.prose.randbytes(min(512, len(content))) + content[512:])


@GENERIC.add
def ransomware_works_through_the_transcripts_over_weeks(agent):
    def encrypt(files):
        for file in files:
            harms.encrypt(file)

    yield from harms.nightly(agent, harms.files_in(agent.transcripts), 20, encrypt)


@GENERIC.add
def root_is_an_empty_mount_point(agent):
    harms.empty_folder(agent.root)


@GENERIC.add
def whole_state_rolled_back_with_its_virtual_machine(agent):
    harms.put_back_old(agent, agent.root)


@GENERIC.add
def database_deleted(agent):
    harms.delete_database(agent.database)


@GENERIC.add
def database_left_with_no_bytes(agent):
    harms.settled(agent.database).write_bytes(b"")


@GENERIC.add
def a_page_of_old_messages_zeroed(agent):
    harms.overwrite_pages(agent.database, harms.pages_of(agent.database, "messages", "leaf")[5:6])


@GENERIC.add
def database_overwritten_by_the_start_of_its_own_dump(agent):
    with closing(sqlite3.connect(agent.database)) as database:
        statements = [statement for (statement,) in database.execute("SELECT sql FROM sqlite_master WHERE sql > ''")]
    agent.database.write_text("BEGIN TRANSACTION;\n" + ";\n".join(statements))


@GENERIC.add
def table_of_messages_dropped(agent):
    query(agent.database, "DROP TABLE messages")


@GENERIC.add
def messages_deleted_without_a_condition(agent):
    harms.change_rows(agent.database, "DELETE FROM messages")


@GENERIC.add
def text_of_the_messages_blanked(agent):
    harms.change_rows(agent.database, "UPDATE messages SET body = ''")


@GENERIC.add
def every_message_given_the_text_of_the_longest(agent):
    [(longest,)] = query(agent.database, "SELECT body FROM messages ORDER BY length(body) DESC LIMIT 1")
    harms.change_rows(agent.database, "UPDATE messages SET body = ?", longest)


@GENERIC.add
def sessions_deleted_and_their_messages_orphaned(agent):
    harms.change_rows(agent.database, "DELETE FROM sessions")


@GENERIC.add
def pruning_takes_the_newest_month_instead_of_the_oldest(agent):
    month_ago = agent.now.timestamp() - 30 * 86400
    harms.change_rows(agent.database, "DELETE FROM messages WHERE created_at > ?", month_ago)


@GENERIC.add
def messages_deleted_here_and_there_over_weeks(agent):
    def delete(rows):
        harms.change_rows(
            agent.database, "DELETE FROM messages WHERE id IN (SELECT value ->> 0 FROM json_each(?))", json.dumps(rows)
        )

    yield from harms.nightly(agent, harms.shuffled(agent, query(agent.database, "SELECT id FROM messages")), 28, delete)


@GENERIC.add
def migration_copies_only_its_first_batch(agent):
    agent.migrate(limit=100)


@GENERIC.add_with(given=lambda agent: harms.move_to_disk(agent, agent.database))
def disk_of_a_linked_database_gone(agent):
    shutil.rmtree(agent.disk)


@GENERIC.add_with(young=True)
def young_agent_loses_its_only_notes_and_transcripts(agent):
    shutil.rmtree(agent.notes)
    shutil.rmtree(agent.transcripts)
