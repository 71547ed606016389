"""The items of one long list in a JSON file, read in constant memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import ijson

from mmflow.core.errors import MmflowError
from mmflow.core.files import open_text

LONGEST_ITEM = 1 << 21  # characters
_DEEPEST = 10_000  # brackets; the parser's memory grows with the square of their number


def read_json_list(path: Path, key: str) -> Iterator[dict[str, Any]]:
    """Yield the objects in `{key: [...]}`, or with the key "", in a file that is a list."""
    count, form = 0, f'{{"{key}": [...]}}' if key else "[...]"
    prefix = f"{key}.item" if key else "item"
    try:
        with open_text(path) as file:
            source = _Limited(file)
            for count, item in enumerate(ijson.items(source, prefix, use_float=True), 1):
                if not isinstance(item, dict):
                    raise ijson.JSONError(f"item {count} is no object")
                source.since_item = 0
                yield item
        if not (count or _has_list(path, key)):
            name = f' "{key}"' if key else ""
            raise MmflowError(
                f"{path} has no list{name}. It should hold {form}. Check that it is the right file."
            )
    except ijson.JSONError as error:
        cause = str(error).strip().splitlines()[0]
        raise MmflowError(
            f"{path} is damaged or cut off after {count:,} items ({cause}). It should hold "
            f"{form}, each item under {LONGEST_ITEM:,} characters. Fetch it again."
        ) from None


def _has_list(path: Path, key: str) -> bool:
    with open_text(path) as file:
        events = ijson.parse(_Limited(file))
        return any(prefix == key and event == "start_array" for prefix, event, _ in events)


class _Limited:
    """A text file as the bytes that the parser takes, which refuses endless length or depth."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self._depth, self.since_item = file, 0, 0

    def read(self, size: int) -> bytes:
        if self.since_item > LONGEST_ITEM:
            raise ijson.JSONError("an item is too long")
        text = self._file.read(min(size, LONGEST_ITEM // 8))
        self.since_item += len(text)
        self._depth += text.count("[") + text.count("{") - text.count("]") - text.count("}")
        if self._depth > _DEEPEST:
            raise ijson.JSONError("it is too deeply nested")
        return text.encode()
