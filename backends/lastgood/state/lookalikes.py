"""Files that are only named like a credential or a pid file. In doubt, such a file counts as what its name says."""

import re
from pathlib import Path, PurePath

#: No more than this is read of a file. A longer one is a document only if its first bytes say so.
LARGEST_BYTES = 8 << 20
_PID_BYTES = 32

_DOCUMENT_STARTS = (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"\xd0\xcf\x11\xe0", b"{\\rtf")
#: The first member of a ZIP file that is a presentation, a spreadsheet or a text.
_OFFICE_MEMBER = re.compile(
    r"(Index|Data|Metadata|docProps|_rels|word|xl|ppt)/|preview|index\.apxl|mimetype|\[Content_Types"
)
_PROSE_SUFFIXES = (".md", ".rst", ".html")
_CODE_SUFFIXES = (".py", ".pyi", ".js", ".mjs", ".ts", ".go", ".rs", ".rb", ".java")

_PUBLIC_BLOCK = re.compile(
    r"-----BEGIN "
    r"((?:TRUSTED )?CERTIFICATE(?: REQUEST)?|(?:RSA |PGP )?PUBLIC KEY(?: BLOCK)?|X509 CRL|DH PARAMETERS)-----"
    r"(?:[^-]|-(?!----))*-----END \1-----"
    r"|^(?:ssh-\w+|ecdsa-sha2-\w+) AAAA\S+.*",
    re.MULTILINE,
)
_SECRET_WORD = r"(?:key|token|secret|pass(?:word|phrase|wd)?|pwd|pin|credentials?)"
_SIGNS_OF_A_SECRET = re.compile(
    r"-----BEGIN |://[^/\s:]+:[^/\s@]+@"
    # A long run of letters and digits, as generated keys are.
    r"|(?<![\w+/=-])(?=[\w+/=-]*\d[\w+/=-]*\d)(?=[\w+/=-]*[A-Za-z\d]{16})[\w+/=-]{20,}"
    r"|\b(?:sk|pk|ghp|gho|github_pat|glpat|xox[a-z])[-_][\w-]{6,}",
)
_NAMED_SECRET = re.compile(
    rf"{_SECRET_WORD}\W{{0,3}}\s*(?:[:=]|\bis\b)\s*\S|\b(?:pass(?:word|phrase)|token)\b[^.\n]{{0,40}}\bis\b",
    re.IGNORECASE,
)
_QUOTED_SECRET = re.compile(rf"{_SECRET_WORD}\W?\s*[:=]\s*[\"'][^\"'\s]{{6,}}[\"']", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"""^\s*(?:export\s+)?["']?[\w.-]+["']?\s*=|^\s*[{\[]""", re.MULTILINE)
_SENTENCE = re.compile(r"(?:[^\W\d]+[,;:]? ){3}[^\W\d]+[.?!](?:\s|$)|[。？！]")  # noqa: RUF001
_PID = re.compile(rb'\s*(?:\d+\b|\{.*"pid"|.{0,32}$)', re.DOTALL)


def is_pid_lock(file: Path) -> bool:
    """Whether a lock file holds only a process id. uv.lock and its like are the user's files."""
    return file.suffix == ".lock" and file.stat().st_size <= _PID_BYTES and file.read_bytes().strip().isdigit()


def is_pid_file(data: bytes) -> bool:
    return len(data) < 4096 and _PID.match(data) is not None and not _SENTENCE.search(data.decode(errors="replace"))


def is_document(name: PurePath, data: bytes) -> bool:
    """Whether a file's content shows that it is a document, source code or a certificate, with no key or token."""
    if data.startswith(_DOCUMENT_STARTS):
        return True
    if data.startswith(b"PK\x03\x04"):
        return _OFFICE_MEMBER.match(data[30:80].decode(errors="replace")) is not None
    try:
        content = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return False
    if len(data) >= LARGEST_BYTES or "\0" in content:
        return False
    rest, public_blocks = _PUBLIC_BLOCK.subn("", content)
    if public_blocks:
        # Bundles describe each certificate, with its serial number and fingerprints.
        return "-----BEGIN " not in rest and not _NAMED_SECRET.search(re.sub(r"(?mi)^(#|\s|.*public.key).*", "", rest))
    if _SIGNS_OF_A_SECRET.search(content):
        return False
    if name.suffix in _CODE_SUFFIXES:
        return not _QUOTED_SECRET.search(content)
    if _NAMED_SECRET.search(content):
        return False
    return name.suffix in _PROSE_SUFFIXES or (not _ASSIGNMENT.search(content) and _SENTENCE.search(content) is not None)
