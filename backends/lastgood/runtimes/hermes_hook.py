"""Has Hermes answer the Telegram messages that came while it was down, which it would drop as it starts.

lastgood copies this file into Hermes' hooks for the time of a restore. It runs in Hermes' own Python, before any
platform connects, and removes itself at the first start after the restore.
"""

import functools
import importlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any


def handle(event_type: str, context: object) -> None:
    """Hermes loads no hook without this. The work is done by then."""


def _keeping_messages(start: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(start)
    def start_and_keep(*arguments: Any, **options: Any) -> Any:
        return start(*arguments, **options | {"drop_pending_updates": False})

    return start_and_keep


def _take_effect(folder: Path) -> None:
    if not (folder.parents[1] / "config.yaml.lastgood-closed").exists():
        shutil.rmtree(folder, ignore_errors=True)
    updater = importlib.import_module("telegram.ext").Updater
    updater.start_polling = _keeping_messages(updater.start_polling)
    updater.start_webhook = _keeping_messages(updater.start_webhook)


# Only as Hermes' copy, and not where it lies in lastgood's package.
if Path(__file__).name == "handler.py":
    _take_effect(Path(__file__).parent)
