"""A small grammar of questions about objects, and the fixed rules from its parse to NMN's layout.

A question is first cut into symbols, one letter each, so that questions of one form share a parse.
"""

import functools
import re
from typing import Any

import lark

from mmflow.tasks.vqa.reasoning.layouts import ANY_OBJECT, Layout, all_of
from mmflow.tasks.vqa.wording import words_of

_LONGEST = 60  # symbols; parsing takes cubic time
_ATTRIBUTE = "(size|color|colour|material|shape)"
_SKIPPED = """a an another any are as both do does either else has have is made of other that the
there visible"""
# Tried in order. A bracket holds the symbol's word.
_SYMBOLS = {
    "r": r"(?:on the |to the )?(left|right)(?: side)? of|in (front) of|(behind|above|below)",
    "c": "how many|what number",
    "b": "how big",
    "w": "what",
    "e": "(?:^|(?<=; ))(?:(?:is|are) there|there (?:is|are)|are(?= any ))",
    "m": "(more|greater|fewer|less)",
    "t": rf"that (?:is|are|has|have) (?:made of )?the same {_ATTRIBUTE}",
    "s": rf"same {_ATTRIBUTE}",
    "q": "same|equal",
    "p": rf"its {_ATTRIBUTE}",
    "a": _ATTRIBUTE,
    "f": r"made of$",
    "i": "it",
    "u": "number",
    "h": "than",
    "d": "and",
    "o": "or",
    "z": ";",
    "_": "|".join(_SKIPPED.split()),
    "n": r"(\S+)",  # any other word describes an object
}
_LEXER = re.compile("|".join(f"(?P<{k}>(?:{v}))(?= |$)" for k, v in _SYMBOLS.items()))
_GRAMMAR = """
?start: question | "e" set "z" question -> referring
question: "c" set -> count
    | "c" NOUN set "o" set -> count_either
    | "e" set -> exist
    | "w" (ATTRIBUTE set "f"? | ITS) -> query
    | set "w" ATTRIBUTE -> query
    | "w" set "f" -> material
    | "b" set -> size
    | "e" MORE set "h" set -> compare
    | "u" set MORE "h" "u" set -> compare
    | "e" "q" "u" set "d" set -> equal
    | "u" set "q" "u" set -> equal
    | set "d" set SAME -> same
    | set SAME set -> same
    | (ATTRIBUTE set | ITS) "q" set -> same
set: IT | NOUN | NOUN link | NOUN link "d" link
link: (RELATION | THAT_SAME | SAME) set
NOUN: "n"
RELATION: "r"
MORE: "m"
THAT_SAME: "t"
SAME: "s"
ITS: "p"
ATTRIBUTE: "a"
IT: "i"
"""


def layout_by_grammar(question: str) -> Layout | None:
    """Return a question's modules in prefix order, or None if the question does not parse."""
    symbols, words, joins = "", list[list[str]](), False
    for match in _LEXER.finditer(" ".join(words_of(question))):
        symbol, word = str(match.lastgroup), [*filter(None, match.groups())][-1]
        if symbol == "n" and joins:
            words[-1].append(word)
        elif symbol != "_":
            symbols, words = symbols + symbol, [*words, [word]]
        joins = symbol == "n"
        if len(symbols) > _LONGEST:
            return None
    tree = _parse(symbols)
    return _layout(tree, words, ["attend[thing]"]) if tree else None


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, lexer="basic")


@functools.lru_cache(1 << 14)
def _parse(symbols: str) -> Any:
    try:
        return _parser().parse(symbols)
    except lark.LarkError:
        return None


def _layout(tree: Any, words: list[list[str]], it: list[str]) -> list[str]:
    """Turn a parse tree into modules in prefix order.

    `words` holds the words of each symbol, and `it` is the layout that a pronoun stands for.
    """
    if tree.data == "referring":
        return _layout(tree.children[1], words, _layout(tree.children[0], words, it))
    word, parts = "", []
    for child in tree.children:
        if isinstance(child, lark.Tree):
            parts.append(_layout(child, words, it))
        elif child.type == "NOUN":
            named = (re.sub("(?<!s)s$", "", noun) for noun in words[child.start_pos])
            parts += [[f"attend[{noun}]"] for noun in named if not ANY_OBJECT.fullmatch(noun)]
        else:
            word = words[child.start_pos][0]
            if "SAME" in child.type and tree.data == "link":
                word = f"same_{word}"
            if child.type in ("IT", "ITS"):
                parts.append(it)
    match tree.data:
        case "set":
            return all_of(parts)
        case "link":
            return [f"re-attend[{word}]", *parts[0]]
        case "count_either":
            return [
                "measure[count]",
                *all_of([*parts[:-2], ["combine[or]", *parts[-2], *parts[-1]]]),
            ]
        case "count" | "exist":
            return [f"measure[{tree.data}]", *parts[0]]
        case "compare" | "equal":
            return [
                f"measure[{word or 'equal'}]",
                f"combine[{word or 'equal'}]",
                *parts[0],
                *parts[1],
            ]
        case "same":
            return [f"classify[same_{word}]", "combine[or]", *parts[0], *parts[1]]
    return [f"classify[{word or tree.data}]", *parts[0]]
