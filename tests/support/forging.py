"""What someone who holds the host's keys can write."""

import msgspec

from lastgood.backup import scanner
from lastgood.base import text
from lastgood.crypto import signing
from lastgood.format import records, tree
from lastgood.format.manifest import Manifest
from lastgood.hosts import enrolled_agents


def host_secret(site, home=None):
    return enrolled_agents.find(home or site.machine.home, site.name).signing_secret


def manifest_of(site, seq):
    return msgspec.json.decode(site.record(seq).read_bytes().partition(b"\n")[0], type=Manifest)


def resigned(site, source, secret, /, **changes):
    changes = {"signer": signing.public_key(secret), "time": text.now()} | changes
    return records.sign(msgspec.structs.replace(manifest_of(site, source), **changes), secret)


def back_up_with_listing(site, monkeypatch, change):
    """A real, signed snapshot in which `change` has rewritten each file's entry."""
    honest = scanner.Scan._add_file
    with monkeypatch.context() as patch:
        patch.setattr(scanner.Scan, "_add_file", lambda *arguments: honest(*arguments[:-1], change(arguments[-1])))
        patch.setattr(tree, "decoded_listing", lambda data: [])
        with site.in_process() as back_up:
            back_up()
