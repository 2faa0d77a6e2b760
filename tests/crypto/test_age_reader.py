"""Our reader of age files, against what stock age and pyrage write and read."""

import base64
import hmac
import subprocess

import pytest
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from hypothesis import given, settings
from hypothesis import strategies as st

from lastgood.crypto import age_reader, encryption
from lastgood.format import packs
from lastgood.vaults.layout import digest
from support import trees
from support.programs import program

CHUNK, TAG = 64 << 10, 16
MINE, OTHER, STRANGER = (encryption.new_identity() for _ in range(3))
RECIPIENTS = [encryption.recipient_of(OTHER), encryption.recipient_of(MINE)]


def sealed_by_stock_age(data, recipients):
    options = [part for recipient in recipients for part in ("--recipient", recipient)]
    return subprocess.check_output([program("age"), *options], input=data)


def opened(data):
    try:
        return age_reader.decrypt(data, [MINE])
    except age_reader.Malformed:
        return None


@pytest.mark.parametrize("seal", [encryption.seal, sealed_by_stock_age])
def test_any_length_opens_with_any_identity_that_fits(seal):
    for size in (0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 257 * CHUNK + 5):
        sealed = seal(data := trees.noise(size), RECIPIENTS)
        assert age_reader.decrypt(sealed, [STRANGER, MINE]) == data
        assert age_reader.decrypt(sealed, [STRANGER]) is None


def test_no_byte_can_be_changed_and_no_end_cut_off():
    sealed = encryption.seal(b"a note", RECIPIENTS)
    for at in range(len(sealed)):
        assert opened(sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]) is None
        assert opened(sealed[:at]) is None


def test_whole_chunks_cannot_be_dropped_swapped_or_added():
    sealed, step = encryption.seal(trees.noise(3 * CHUNK), RECIPIENTS), CHUNK + TAG
    head = sealed[: -3 * step]
    chunks = [sealed[start : start + step] for start in range(len(head), len(sealed), step)]
    for order in ((0, 1, 2), (), (0, 1), (1, 2), (0, 2), (1, 0, 2), (0, 1, 2, 2)):
        plain = opened(head + b"".join(chunks[number] for number in order))
        assert (plain is not None) == (order == (0, 1, 2))


def test_a_header_holds_2000_recipients_and_not_far_more():
    for count, expected in ((2000, b"a note"), (3000, None)):
        assert opened(encryption.seal(b"a note", RECIPIENTS[1:] * count)) == expected


SEALED = encryption.seal(b"a note", RECIPIENTS)
PARTS = [b"", b"\n", b"\r\n", b" ", b"=", b"-> ", b"-> X25519 ", b"---", b"A" * 43, b"A" * 64 + b"\n", b"\xff"]


@settings(max_examples=300)
@given(st.integers(0, 300), st.integers(0, 50), st.sampled_from(PARTS))
def test_it_judges_a_scribbled_header_as_pyrage_does(at, length, part):
    data = SEALED[:at] + part + SEALED[at + length :]
    assert opened(data) == encryption.unseal(data, [MINE])


def authentic(stanza=b"", chunks=(b"a note",)):
    """With a further stanza and these chunks, under the right MAC and tags, so that only their form can be at fault."""
    header = SEALED[: SEALED.index(b"\n--- ") + 1]
    file_key = age_reader._file_key(list(age_reader._wrapped_keys(header)), [MINE])
    header, nonce = header + stanza + b"---", bytes(16)
    mac = hmac.digest(age_reader._derive(file_key, b"", b"header"), header, "sha256")
    cipher = ChaCha20Poly1305(age_reader._derive(file_key, nonce, b"payload"))
    payload = b"".join(
        cipher.encrypt(number.to_bytes(11) + bytes([number == len(chunks) - 1]), chunk, None)
        for number, chunk in enumerate(chunks)
    )
    return header + b" " + base64.b64encode(mac).rstrip(b"=") + b"\n" + nonce + payload


@pytest.mark.parametrize("stanza", [b"", b"-> other\n\n", b"-> other one two\n" + b"A" * 64 + b"\nAA\n"])
def test_a_stanza_of_another_kind_is_passed_over(stanza):
    assert opened(authentic(stanza)) == encryption.unseal(authentic(stanza), [MINE]) == b"a note"


@pytest.mark.parametrize(
    "flaw",
    [
        {"stanza": b"-> other \n\n"},
        {"stanza": b"-> other\nAB\n"},
        {"stanza": b"-> other\n" + b"A" * 64 + b"\n"},
        {"stanza": b"-> X25519 AAAA\n" + b"A" * 43 + b"\n"},
        {"stanza": b"-> X25519 " + b"A" * 43 + b" more\n" + b"A" * 43 + b"\n"},
        {"chunks": (bytes(CHUNK), b"")},
        {"chunks": ()},
    ],
)
def test_a_malformed_file_is_refused_though_it_is_authentic(flaw):
    with pytest.raises(age_reader.Malformed):
        age_reader.decrypt(authentic(**flaw), [MINE])


def test_a_pack_that_the_host_sealed_badly_is_damage_and_no_wrong_key(site, monkeypatch):
    def seal_badly(*arguments, seal=packs.seal):
        data = seal(*arguments).data[:-1]
        return packs.Sealed(digest(data), data)

    site.backup()
    site.write({"notes/second.md": "the second note"})
    monkeypatch.setattr(packs, "seal", seal_badly)
    with site.in_process() as backup:
        backup()
    site.run("drill", "ada", "2", status=2)
    assert site.states() == ["unproven", "damaged"]
    assert not (site.extract("last-good") / "notes/second.md").exists()
