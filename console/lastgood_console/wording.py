"""Text for the screen. Nothing here reads markup, and whatever a terminal would act on is escaped."""

from collections.abc import Iterable

from textual.content import Content

from lastgood.base.findings import Finding, Level
from lastgood.base.text import printable
from lastgood_console.tones import Tone, tone_of

_STYLES = {Tone.PLAIN: "", Tone.GOOD: "$text-success", Tone.CAUTION: "$text-warning", Tone.BAD: "$text-error"}


def plain(text: str, style: str = "") -> Content:
    return Content.styled(printable(text), style) if style else Content(printable(text))


def strong(text: str) -> Content:
    return plain(text, "bold")


def faint(text: str) -> Content:
    return plain(text, "dim")


def state(word: str) -> Content:
    return plain(word, f"bold {_STYLES[tone_of(word)]}")


def joined(*parts: str | Content, between: str = "") -> Content:
    return Content(between).join(plain(part) if isinstance(part, str) else part for part in parts)


def lines(parts: Iterable[str | Content]) -> Content:
    return joined(*parts, between="\n")


def finding(found: Finding) -> Content:
    lead = () if found.level is Level.NOTE else (state(found.level), ": ")
    return joined(*lead, found.message, faint(f" {found.hint}" if found.hint else ""))


def field(name: str, value: str | Content, width: int = 10) -> Content:
    return joined(faint(name.ljust(width)), value)
