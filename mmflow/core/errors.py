"""The error that users see without a traceback."""

import difflib
import re
from collections.abc import Iterable

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class MmflowError(Exception):
    """A problem that the user can mend. The message names the file, the cause and the fix."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the closing sentence of an error about a `word` that is not among `choices`.

    The sentence offers the closest choice, or lists them all if none is close.
    """
    names = sorted(choices)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def printable(text: str) -> str:
    """Spell out the control characters that a terminal would obey. Valid JSON stays valid."""
    return _CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
