"""Backups and extractions over links that drop, stall and reset."""

from contextlib import closing

import pytest

from lastgood.hosts import connection
from lastgood.vaults import retries
from support.machine import Machine
from support.proxy import Proxy
from support.sshd import Sshd
from torture.rig import rig


def bad_links(seed, count=10):
    with rig(seed, vaults=1) as subject, pytest.MonkeyPatch.context() as patch:
        site, random, server = subject.site, subject.random, Sshd(Machine(subject.folder / "far"))
        patch.setattr(connection, "SILENCE_SECONDS", 4)
        patch.setattr(retries, "WAITS_SECONDS", (0.1, 0.2, 0.4, 0.8))
        try:
            with closing(Proxy(server.port)) as proxy:
                server.introduce(site.machine, "vault", port=proxy.port)
                site.configure(vaults=[f"{('ssh', 'sftp')[seed % 2]}://vault{site.vault}"])
                for number in range(count):
                    if number % 2 == 0:
                        site.write({"large": random.randbytes(400_000)})
                        subject.prepare("backup")
                    fault = random.choice(("drop", "stall", "reset"))
                    proxy.faults.append((proxy.carried + random.randrange(1, 400_000), fault))
                    if number % 2 == 0:
                        subject.finish("backup")
                    else:
                        newest = max(subject.acknowledged)
                        assert subject.extracted(newest) == subject.expected[newest], f"after a {fault}"
                    assert not proxy.faults
                subject.check_snapshots()
        finally:
            server.stop()
    return count
