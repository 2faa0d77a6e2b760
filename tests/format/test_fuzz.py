"""Whatever our parsers are fed, they give a value or one of our own errors."""

import io
import json
import os
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec
import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lastgood.crypto import encryption, signing
from lastgood.errors import LastgoodError
from lastgood.extract.snapshot_reader import Decryption, SnapshotReader, TreeBlocks
from lastgood.format import blocks, packs, records
from lastgood.format.manifest import Manifest, PackList, Totals
from lastgood.format.tree import Entry, Kind, Root, is_plain_name
from lastgood.hosts import wire
from lastgood.hosts.connection import ReadOnlyConnection
from lastgood.hosts.operations import Session
from lastgood.vaults import remote

fuzzing = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)), suppress_health_check=list(HealthCheck))
KEY, IDENTITY, DIGEST = bytes(32), encryption.new_identity(), "0" * 64
anything = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


@st.composite
def scribbled(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 6))] = draw(st.binary(max_size=6))
    return bytes(data)


@st.composite
def with_a_value_replaced(draw, document):
    def replaced(value):
        if not (isinstance(value, dict | list) and value) or draw(st.integers(0, 5)) == 0:
            return draw(anything)
        key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        copy = value.copy()
        copy[key] = replaced(value[key])
        return copy

    return json.dumps(replaced(json.loads(document))).encode()


def mutations(document):
    return scribbled(document) | with_a_value_replaced(document)


def entry(name, kind, content=blocks.EMPTY):
    return Entry(name=name, kind=kind, mode=0o700, uid=0, gid=0, mtime_ns=0, content=content)


def manifest(root=blocks.EMPTY):
    header = {"agent": "ada", "seq": 1, "previous": None, "signer": signing.public_key(KEY)}
    time = datetime(2026, 1, 1, tzinfo=UTC)
    return Manifest(**header, time=time, keys=DIGEST, totals=Totals(), packs=DIGEST, root=root, directory=blocks.EMPTY)


class Tree(TreeBlocks):
    def put(self, batch):
        self.blocks |= {blocks.block_ids(KEY, [block]): (block, "pack") for block in batch}
        return blocks.block_ids(KEY, batch)

    def document(self, data):
        ids = self.put(blocks.split(data, blocks.FILE_BLOCK_BYTES))
        return blocks.fold(ids, len(data), blocks.FILE_BLOCK_BYTES, self.put)

    def reader(self, listing):
        root = Root(top=entry(b"", Kind.FOLDER, self.document(listing)), notes=(), environment={})
        record, workers = (
            manifest(self.document(msgspec.json.encode(root))),
            SimpleNamespace(ahead=map, dismiss=lambda: None),
        )
        return SnapshotReader(None, workers, Decryption([], KEY), record, PackList(tree={}, data={}), self)


@fuzzing
@given(mutations(msgspec.json.encode(manifest())))
@pytest.mark.slow
def test_a_record_that_a_hostile_host_has_signed(body):
    with suppress(records.Invalid, LastgoodError):
        signed = records._joined(body, signing.sign(KEY, body))
        assert records.open_record(signed, Manifest, "ada", 1, lambda signer: True).seq == 1


def sealed(plain):
    return packs.Sealed("pack", encryption.seal(plain, [encryption.recipient_of(IDENTITY)]))


PACK = (
    b"lastgood\0\0\0\1\0\0\0\2"
    + b"".join(packs.ROW.pack(blocks.block_ids(KEY, [block]), 3) for block in (b"one", b"two"))
    + b"onetwo"
)


@fuzzing
@given(scribbled(PACK).map(zstandard.compress) | scribbled(zstandard.compress(PACK)))
def test_a_pack(compressed):
    with suppress(LastgoodError):
        pack = packs.open_pack.function(Session(None), sealed(compressed), [IDENTITY], KEY)
        assert pack.blocks in (b"", b"one", b"two", b"onetwo")


LISTING = msgspec.json.encode(
    [entry(b"file", Kind.FILE, blocks.Content(70_000, 65536, b"i" * 16)), entry(b"d", Kind.FOLDER)]
)


@fuzzing
@given(mutations(LISTING))
def test_a_tree(listing):
    with suppress(LastgoodError):
        reader = Tree().reader(listing)
        entries = reader.entries()
        assert all(is_plain_name(part) for placed in entries[1:] for part in placed.path.split(b"/"))
        list(reader.pieces(entries, lambda tick: None))


class Replaying(io.BytesIO):
    receive_into = io.BytesIO.readinto

    def send(self, data):
        """Nobody listens."""

    def last_words(self):
        return None, ""


@fuzzing
@given(scribbled(wire.frame(wire.Working(None)) + wire.frame(("result", [["packs/a", 1, 2.0]]))))
def test_a_reply_on_the_wire(reply):
    with suppress(LastgoodError):
        link = ReadOnlyConnection(Replaying(wire.GREETING + b"%d\n" % wire.VERSION + reply), "there")
        assert isinstance(link.ask(remote._listing, "/", "ada"), list)


@settings(fuzzing, max_examples=max(3, fuzzing.max_examples // 100))
@given(st.lists(scribbled(bytes(wire.frame(("vault.read", ["", "ada", "packs/a"]))[4:])), min_size=50, max_size=50))
def test_requests_to_a_vault_server(tmp_path, requests):
    command = [
        sys.executable,
        "-m",
        "lastgood_console",
        "vault",
        "serve",
        "--path",
        tmp_path,
        "--agent=ada",
        "--role=read",
    ]
    served = subprocess.run(
        command, input=b"".join(len(request).to_bytes(4) + request for request in requests), capture_output=True
    )
    assert (served.returncode, served.stderr, served.stdout.count(b"failure")) == (0, b"", 50)
    assert b"fault of its own" not in served.stdout
