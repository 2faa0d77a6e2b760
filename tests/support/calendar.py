"""Days that pass quickly, for a folder vault."""

import os
from datetime import timedelta

from lastgood.base import durable, text
from lastgood.vaults.folder import FolderKeeper


class Calendar:
    """It starts `days` ago. The vault's clock, and the time of whatever arrives there, follow it."""

    def __init__(self, monkeypatch, days):
        self.now = text.now() - timedelta(days=days)
        write = durable.write

        def write_dated(path, *arguments, **options):
            write(path, *arguments, **options)
            self.now += timedelta(milliseconds=10)
            os.utime(path, (self.now.timestamp(),) * 2)

        monkeypatch.setattr(durable, "write", write_dated)
        monkeypatch.setattr(FolderKeeper, "clock", lambda vault: self.now.timestamp())
        monkeypatch.setattr(text, "now", lambda: self.now.replace(microsecond=0))

    def next_day(self):
        self.now += timedelta(days=1)
        return self.now
