"""The items of one long list in a JSON file, read in constant memory."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from mmflow.core.errors import MmflowError
from mmflow.core.files import open_text

LONGEST_ITEM = 1 << 21  # characters
_SPACE = re.compile(r"\s*")
_decode = json.JSONDecoder().raw_decode


def read_json_list(path: Path, key: str) -> Iterator[dict[str, Any]]:
    """The objects in `{key: [...]}`."""
    with open_text(path) as file:
        text = _Text(file)
        try:
            text.expect("{")
            while text.value() != key:
                text.expect(":")
                text.value()
                if text.expect(",}") == "}":
                    raise MmflowError(
                        f'{path} has no list "{key}". Check that it is the right file.'
                    )
            text.expect(":")
            text.expect("[")
            while text.peek() != "]":
                if text.peek() != "{":
                    raise json.JSONDecodeError("Expecting an object", text.held, text.at)
                yield text.value()
                if text.expect(",]") == "]":
                    return
        except (json.JSONDecodeError, RecursionError) as error:
            at = text.passed + getattr(error, "pos", text.at)
            cause = getattr(error, "msg", "Too deeply nested")
            raise MmflowError(
                f"{path} is damaged or cut off at character {at:,} ({cause}). It should hold "
                f'{{"{key}": [...]}}, each item under {LONGEST_ITEM:,} characters. Fetch it again.'
            ) from None


class _Text:
    """A window on a file, which always reaches at least one longest item ahead."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self._ended = file, False
        self.held, self.at, self.passed = "", 0, 0

    def peek(self) -> str:
        if len(self.held) - self.at < LONGEST_ITEM and not self._ended:
            more = self._file.read(2 * LONGEST_ITEM)
            self._ended, self.passed = not more, self.passed + self.at
            self.held, self.at = self.held[self.at :] + more, 0
        self.at = _SPACE.match(self.held, self.at).end()  # type: ignore[union-attr]
        return self.held[self.at : self.at + 1]

    def expect(self, marks: str) -> str:
        if not (mark := self.peek()) or mark not in marks:
            raise json.JSONDecodeError(f"Expecting {' or '.join(marks)}", self.held, self.at)
        self.at += 1
        return mark

    def value(self) -> Any:
        self.peek()
        value, self.at = _decode(self.held, self.at)
        return value
