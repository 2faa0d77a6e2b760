"""Runs a profile's helper module for an agent of another user.

Root starts it, since that user may not be able to run lastgood's Python. It gives up root before the module loads.
"""

import os
import runpy
import sys

import msgspec

from lastgood.base import rights
from lastgood.base.rights import Mandate, User


class Launch(msgspec.Struct, frozen=True):
    user: User
    is_shut_out: bool
    folder: str
    #: With the user's HOME in force from the start, Python would load that user's own packages as root.
    variables: dict[str, str]


def command_line(launch: Launch, module_and_arguments: list[str]) -> list[str]:
    return [sys.executable, "-Pm", __name__, msgspec.json.encode(launch).decode(), *module_and_arguments]


if __name__ == "__main__":
    launch = msgspec.json.decode(sys.argv[1], type=Launch)
    rights.work_for(Mandate(launch.user, launch.variables, launch.is_shut_out))
    if not launch.is_shut_out:
        rights.take_on(launch.user)
    os.environ.clear()
    os.environ.update(launch.variables)
    if os.access(launch.folder, os.X_OK):
        os.chdir(launch.folder)
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
