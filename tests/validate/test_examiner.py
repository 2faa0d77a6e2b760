"""Reading back a snapshot that has been written out, while its databases are checked beside that."""

import os
import threading

import apsw
import pytest

from lastgood.base.progress import silent
from lastgood.validate import examiner
from support import trees


@pytest.fixture
def written(site):
    """The extracted folder, and a function that examines it."""
    for name in ("first.db", "second.db"):
        trees.sql(site.root / name, "CREATE TABLE notes AS SELECT 'one' AS body")
    site.write({"config/broken.json": "{"})
    site.backup()
    top, agent = site.extract(), site.operator.agent("ada")
    with site.operator._task("ada", "extract") as access:
        reader = access.open_snapshot(access.history().pick("latest"))
        contents = examiner.Contents(
            seq=1, entries=reader.entries(), notes=reader.root.notes, block_key=reader.keys.block_key
        )
    return top, lambda **options: examiner.examine(top, contents, agent, silent, **options)


def test_each_file_is_hashed_and_each_sound_database_is_handed_on(written):
    sound = []
    found = written[1](if_sound=sound.append)
    assert (found.hashed, found.parsed, len(found.unparsed_strict), found.altered) == (5, 1, 1, [])
    assert found.databases == {"first.db": (1, 1), "second.db": (1, 1)}
    assert sound == [b"first.db", b"second.db"]


@pytest.mark.parametrize("harm", [trees.flip_bit, os.unlink])
@pytest.mark.parametrize("name", ["second.db", "config.json", "notes/first.md"])
def test_a_copy_that_the_disk_altered_says_nothing_about_the_snapshot(written, name, harm):
    top, examine = written
    harm(top / name)
    assert examine() == examiner.Examination(hashed=5, altered=[name])


def test_a_database_that_is_edited_once_it_proved_sound_does_not_pass_for_altered(written):
    top, examine = written
    assert not examine(if_sound=lambda _: trees.sql(top / "second.db", "VACUUM")).altered


def test_a_full_disk_during_a_database_check_comes_through_and_leaves_nothing_running(written):
    def fail(path):
        raise apsw.FullError

    threads = threading.active_count()
    with pytest.raises(apsw.FullError):
        written[1](if_sound=fail)
    assert threading.active_count() <= threads


def test_what_was_set_aside_on_purpose_is_not_counted(written):
    top, examine = written
    for name in ("first.db", "config.json"):
        (top / name).unlink()
    found = examine(as_written=False)
    assert (found.hashed, found.parsed, list(found.databases), found.altered) == (0, 0, ["second.db"], [])
