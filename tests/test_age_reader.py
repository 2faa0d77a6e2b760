"""Our reader of age files, against what stock age and pyrage write and read."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastgood.keys import age_reader, encryption
from support import trees
from support.programs import program

CHUNK, TAG = 64 << 10, 16
MINE, OTHER, STRANGER = (encryption.new_identity() for _ in range(3))
RECIPIENTS = [encryption.recipient_of(OTHER), encryption.recipient_of(MINE)]


def sealed_by_stock_age(data, recipients):
    options = [part for recipient in recipients for part in ("--recipient", recipient)]
    return subprocess.check_output([program("age"), *options], input=data)


@pytest.mark.parametrize("seal", [encryption.seal, sealed_by_stock_age])
def test_any_length_opens_with_any_identity_that_fits(seal):
    for size in (0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 257 * CHUNK + 5):
        sealed = seal(data := trees.noise(size), RECIPIENTS)
        assert age_reader.decrypt(sealed, [STRANGER, MINE]) == data
        assert age_reader.decrypt(sealed, [STRANGER]) is None


def test_no_byte_can_be_changed_and_no_end_cut_off():
    sealed = encryption.seal(b"a note", RECIPIENTS)
    for at in range(len(sealed)):
        assert age_reader.decrypt(sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :], [MINE]) is None
        assert age_reader.decrypt(sealed[:at], [MINE]) is None


def test_whole_chunks_cannot_be_dropped_swapped_or_added():
    sealed, step = encryption.seal(trees.noise(3 * CHUNK), RECIPIENTS), CHUNK + TAG
    head = sealed[: -3 * step]
    chunks = [sealed[start : start + step] for start in range(len(head), len(sealed), step)]
    for order in ((0, 1, 2), (), (0, 1), (1, 2), (0, 2), (1, 0, 2), (0, 1, 2, 2)):
        opened = age_reader.decrypt(head + b"".join(chunks[number] for number in order), [MINE])
        assert (opened is not None) == (order == (0, 1, 2))


def test_a_header_holds_2000_recipients_and_not_far_more():
    for count, expected in ((2000, b"a note"), (3000, None)):
        assert age_reader.decrypt(encryption.seal(b"a note", RECIPIENTS[1:] * count), [MINE]) == expected


SEALED = encryption.seal(b"a note", RECIPIENTS)
PARTS = [b"", b"\n", b"\r\n", b" ", b"=", b"-> ", b"-> X25519 ", b"---", b"A" * 43, b"A" * 64 + b"\n", b"\xff"]


@settings(max_examples=300)
@given(st.integers(0, 300), st.integers(0, 50), st.sampled_from(PARTS))
def test_it_judges_a_scribbled_header_as_pyrage_does(at, length, part):
    data = SEALED[:at] + part + SEALED[at + length :]
    assert age_reader.decrypt(data, [MINE]) == encryption.unseal(data, [MINE])
