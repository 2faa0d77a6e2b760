"""Extended attributes. On Linux, a file's ACLs are among them."""

import os
import sys
from contextlib import suppress
from pathlib import Path

#: Each name, with its value.
Attributes = tuple[tuple[bytes, bytes], ...]
ACCESS_ACL = b"system.posix_acl_access"
_DEFAULT_ACL = b"system.posix_acl_default"
#: The others, such as a program's capabilities, would hand a compromised agent the machine.
_HARMLESS = (b"user.", b"system.")
#: The machine's own policy gives each new file this one.
_LABEL = b"security.selinux"


def read(file: int | Path) -> Attributes:
    attributes = []
    if sys.platform == "linux":
        with suppress(OSError):
            for name in sorted(map(os.fsencode, os.listxattr(file))):
                with suppress(OSError):
                    attributes.append((name, os.getxattr(file, name)))
    return tuple(pair for pair in attributes if pair[0] != _LABEL)


def write(file: int | Path, attributes: Attributes) -> list[bytes]:
    """Set a file's attributes. Returns the names of those that could not be set, or would not be safe to set."""
    refused = []
    # Setting an ACL can take away the right to set any other attribute.
    for name, value in sorted(attributes, key=lambda pair: pair[0] == ACCESS_ACL):
        with suppress(OSError, ValueError):
            if sys.platform == "linux" and name.startswith(_HARMLESS):
                os.setxattr(file, name, value)
                continue
        refused.append(name)
    return refused


def drop_acls(file: int | Path) -> None:
    """Remove the ACLs that a new file or folder has inherited from the folder it was made in."""
    if sys.platform == "linux":
        for name in (ACCESS_ACL, _DEFAULT_ACL):
            with suppress(OSError):
                os.removexattr(file, name)
