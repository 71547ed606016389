"""What a Python file imports, and a hash of its code that no comment can change."""

import ast
import functools
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from mmflow.core.errors import MmflowError
from mmflow.core.files import write_json
from mmflow.core.hashing import digest
from mmflow.core.machine import user_cache

_CACHE = "outlines-1"  # the number changes whenever `Outline` is computed differently


class Outline(NamedTuple):
    """What is needed of a source file.

    Attributes:
        digest: A hash of its syntax tree, without docstrings.
        imports: For each name that it imports, the number of leading dots and the dotted name.
    """

    digest: str
    imports: list[tuple[int, str]]


@functools.cache
def outline(source: bytes, file: Path) -> Outline:
    """Return the outline of some source code. `file` is named if it has a syntax error.

    Outlines are kept in the user's cache, since every stage would otherwise parse all of mmflow.
    """
    cached = user_cache() / _CACHE / xxhash.xxh3_128_hexdigest(source)
    with suppress(OSError, TypeError, ValueError):
        return Outline(*json.loads(cached.read_bytes()))
    try:
        tree = ast.parse(source, file)
    except SyntaxError as error:
        raise MmflowError(f"{file}, line {error.lineno}: {error.msg}. Mend it.") from None
    parsed = Outline(digest(_plain(tree)), _imports(tree))
    with suppress(OSError, MmflowError):  # the cache only saves time
        write_json(cached, parsed)
    return parsed


def _imports(tree: ast.AST) -> list[tuple[int, str]]:
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            imports += [(node.level, prefix + alias.name) for alias in node.names]
    return imports


def _plain(node: Any) -> Any:
    """A syntax tree as lists and dicts.

    Empty fields are left out, so that a later Python, which has more of them, gives the same.
    """
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_lone_string(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _plain(value) for name, value in ast.iter_fields(node)}
    return [type(node).__name__, {name: value for name, value in fields.items() if value}]


def _is_lone_string(node: Any) -> bool:
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant and isinstance(node.value.value, str)
