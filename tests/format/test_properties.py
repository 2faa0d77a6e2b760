"""What must hold for any input."""

import itertools
import os
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lastgood.base import text
from lastgood.crypto import signing
from lastgood.errors import Damaged
from lastgood.extract.wanted_blocks import WantedBlocks
from lastgood.format import blocks, packs, records
from lastgood.format.block_index import BlockIndex
from lastgood.format.tree import Kind, Placed, entry_of
from lastgood.ledger import retention
from lastgood.ledger.key_log import Retention
from lastgood.state.databases.salvage import salvage
from support import trees

DAY = 86400
with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def content_of(data, stored):
    def put(batch):
        stored.update({blocks.block_ids(bytes(32), [block]): block for block in batch})
        return blocks.block_ids(bytes(32), batch)

    return blocks.fold(put(blocks.split(data, 512)), len(data), 512, put)


@given(st.lists(st.sampled_from([bytes(512), b"a" * 512, b"b" * 512]), max_size=200), st.binary(max_size=511))
def test_any_content_comes_back_from_its_one_id(whole_blocks, tail):
    data, stored = b"".join(whole_blocks) + tail, {}
    content = content_of(data, stored)
    assert blocks.join_blocks(blocks.unfold(content, stored.get), len(data), 512, stored.get) == data


@given(st.lists(st.integers(0, 30)), st.integers(0, 1500))
def test_the_block_index_numbers_ids_as_a_list_would_however_it_grows(given_at_once, added):
    ids = [number.to_bytes(blocks.ID_BYTES) for number in given_at_once]
    index, numbers = BlockIndex(bytearray().join(ids)), {}
    for block_id in (number.to_bytes(blocks.ID_BYTES) for number in range(added)):
        if index.get(block_id) is None:
            index.add(block_id)
            ids.append(block_id)
    for number, block_id in enumerate(ids):
        numbers.setdefault(block_id, []).append(number)
    assert len(index) == len(ids)
    assert len(numbers) == len({*given_at_once, *range(added)})
    for block_id, (first, *others) in numbers.items():
        assert (index.get(block_id), list(index.repeats.get(first, ()))) == (first, others)
    assert [index.get(block_id) for block_id in ids] == [numbers[block_id][0] for block_id in ids]
    assert index.get(b"\xff" * blocks.ID_BYTES) is None


def wanted_for(files):
    stored, entries = {}, []
    for number, data in enumerate(files):
        content = content_of(data, stored)
        entries.append(Placed(b"%d" % number, entry_of(b"%d" % number, Kind.FILE, os.stat(__file__), content)))
    return WantedBlocks(entries, stored.get)


def table_of(pack):
    return b"".join(packs.ROW.pack(blocks.block_ids(bytes(32), [block]), len(block)) for block in pack)


some_blocks = st.lists(st.integers(0, 9).map(lambda byte: bytes([byte]) * 512), max_size=8).map(b"".join)
small_files = st.lists(st.tuples(some_blocks, st.sampled_from([b"", b"\0", b"a", b"bc"])).map(b"".join), max_size=6)


@given(small_files, st.data())
def test_each_byte_is_written_once_and_in_its_place_however_the_packs_hold_the_blocks(files, data):
    in_order = [block for file in files for block in blocks.split(file, 512) if any(block)] + [b"of no file"]
    stretches = st.slices(len(in_order)).map(in_order.__getitem__)
    held = data.draw(st.lists(st.lists(stretches, max_size=3).map(lambda some: [*itertools.chain(*some)])))
    wanted, written = wanted_for(files), [bytearray(len(file)) for file in files]
    for pack in held:
        assert wanted.is_in(table_of(pack)) == bool(set(pack) - {b"of no file"})
        for piece in itertools.chain(*wanted.take(packs.Plain(table_of(pack), memoryview(b"".join(pack))))):
            place = slice(piece.offset, piece.offset + len(piece.data))
            assert not any(written[piece.number][place])
            written[piece.number][place] = piece.data
    there = {*itertools.chain(*held)}
    assert written == [
        b"".join(block if block in there else bytes(len(block)) for block in blocks.split(file, 512)) for file in files
    ]
    assert wanted.incomplete_paths() == [b"%d" % number for number, file in enumerate(files) if written[number] != file]


@pytest.mark.parametrize("lengths", [(511, 513, 1), (512, 512, 2), (512, 512, 0), (0, 512, 1), (1024, 512, 1)])
def test_a_block_of_another_length_than_its_place_is_refused(lengths):
    pack = [b"a" * 512, b"b" * 512, b"c"]
    table = b"".join(map(packs.ROW.pack, packs.ids_in(table_of(pack)), lengths))
    with pytest.raises(Damaged, match="wrong length"):
        list(wanted_for([b"".join(pack)]).take(packs.Plain(table, memoryview(b"".join(pack)))))


@given(st.binary() | st.text())
def test_nothing_that_a_terminal_acts_on_gets_through(name):
    assert text.printable(name).isprintable()
    assert text.printable(text.printable(name)) == text.printable(name)


@given(st.integers(0, 10_000), st.integers(0, 7))
def test_no_bit_of_a_signed_record_can_change_unseen(position, bit):
    class Record(records.Header, frozen=True, kw_only=True):
        KIND = "test"

    secret = bytes(32)
    record = Record(kind="test", agent="ada", seq=1, previous=None, time=text.now(), signer=signing.public_key(secret))
    data = bytearray(records.sign(record, secret))
    assert records.open_record(bytes(data), Record, "ada", 1, lambda signer: True) == record
    data[position % len(data)] ^= 1 << bit
    with pytest.raises(records.Invalid):
        records.open_record(bytes(data), Record, "ada", 1, lambda signer: True)


@with_fixtures
@given(
    st.lists(
        st.tuples(st.integers(1, 9 * DAY), st.integers(-40 * DAY, 40 * DAY), st.booleans()), min_size=1, max_size=25
    ),
    st.builds(Retention, daily=st.integers(1, 4), weekly=st.integers(0, 2), min_age_seconds=st.integers(0, 3 * DAY)),
)
def test_whatever_expiry_removes_no_reader_ever_calls_damage(monkeypatch, nights, policy):
    """Each night is a gap, an error in the host's clock, and whether the state looked sound."""
    arrivals = list(itertools.accumulate((gap for gap, _, _ in nights), initial=10**9))[1:]
    every = [
        retention.Aged(str(seq), arrived, min(arrived, arrived + error), sound, sound or seq > len(nights) // 2)
        for seq, (arrived, (_, error, sound)) in enumerate(zip(arrivals, nights, strict=True))
    ]
    sound = {snapshot.digest for snapshot in every if snapshot.looked_sound}
    receipts = SimpleNamespace(holds={}, ever_proven=set(), is_good=sound.__contains__, is_proven=lambda digest: False)
    keys = SimpleNamespace(current=SimpleNamespace(retention=policy), policies=[(policy, None)])
    ledger, removed = SimpleNamespace(keys=keys, receipt_index=receipts, chain=SimpleNamespace(newest=None)), set()
    for count, now in enumerate(arrivals, 1):
        monkeypatch.setattr(retention, "aged", lambda *_, count=count: every[:count])
        present = {snapshot.digest for snapshot in every[:count]} - removed
        assert removed <= retention.may_be_gone(ledger, "", now)
        removed |= present - retention.to_keep(ledger, "", now, present).keys()
        assert every[count - 1].digest not in removed


@pytest.fixture(scope="module")
def database_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("salvage") / "sound.db"
    trees.make_database(path, 100, wal=False)
    return path.read_bytes()


@with_fixtures
@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.integers(0, 120) | st.integers(0, 4095), st.binary(min_size=1, max_size=8)),
        max_size=12,
    )
)
def test_salvage_ends_with_a_sound_database_whatever_the_damage(tmp_path, database_bytes, scribbles):
    data = bytearray(database_bytes)
    for page, offset, junk in scribbles:
        data[page * 4096 + offset : page * 4096 + offset + len(junk)] = junk
    for left in tmp_path.glob("*.db*"):
        left.unlink()
    (tmp_path / "damaged.db").write_bytes(data)
    rows = salvage(tmp_path / "damaged.db", tmp_path / "saved.db")
    with closing(sqlite3.connect(tmp_path / "saved.db")) as saved:
        assert saved.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert scribbles or rows["messages"] == 100
