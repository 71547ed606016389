"""How an answer is scored: exactly against one truth, or by VQA's rule against several."""

import functools
import math
import re

import numpy as np

from mmflow.data.shards import Dataset, Rows

_PEOPLE = 10  # who answer each question in VQA
_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_PERIOD = re.compile(r"\.(?!\d)")
_THOUSANDS = re.compile(r"\d,\d")
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_CONTRACTIONS = """
ain't aren't can't couldn't didn't doesn't don't hadn't hasn't haven't isn't mightn't mustn't
needn't oughtn't shan't shouldn't wasn't weren't won't wouldn't
could've might've must've not've should've they've we've what've where've who've would've you've
he'd how'd it'd someone'd something'd there'd they'd where'd who'd you'd
how'll it'll somebody'll someone'll something'll they'll what'll who'll why'll you'll
there're they're what're why're you're
he's how's somebody's someone's that's there's what's when's where's who's why's
couldn't've hadn't've he'd've it'd've mightn't've she'd've shouldn't've somebody'd've someone'd've
something'd've there'd've they'd've we'd've who'd've wouldn't've you'd've
ma'am o'clock 'ow's'at 'twas y'all y'all'll y'all'd've
"""
_REPLACED = {
    "none": "0",
    **{word: str(number) for number, word in enumerate(_NUMBERS)},
    # Each contraction with one apostrophe missing.
    **{
        word[:at] + word[at + 1 :]: word
        for word in _CONTRACTIONS.split()
        for at, letter in enumerate(word)
        if letter == "'"
    },
}


@functools.lru_cache(1 << 16)
def normalize(answer: str) -> str:
    """As the official evaluation of VQA does."""
    text = answer = _plain(answer)
    for mark in _MARKS:
        apart = f"{mark} " in answer or f" {mark}" in answer or _THOUSANDS.search(answer)
        text = text.replace(mark, "" if apart else " ")
    words = _PERIOD.sub("", text).lower().split()
    return " ".join(_REPLACED.get(word, word) for word in words if word not in ("a", "an", "the"))


def _plain(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


def credits(label: str, answers: list[str] | None) -> dict[str, float]:
    """Each answer that scores, in the form in which it is compared."""
    if not answers:
        return {" ".join(label.casefold().split()): 1.0}
    given = list(map(_plain if _agree(answers) else normalize, answers))
    if len(given) < _PEOPLE:  # three in ten must agree, so that some answer can get full credit
        needed = math.ceil(3 * len(given) / _PEOPLE)
        return {answer: min(1, given.count(answer) / needed) for answer in given}
    # The mean over leaving each person out of min(1, matches among the others / 3).
    return {
        answer: sum(min(1, (given.count(answer) - (out == answer)) / 3) for out in given)
        / len(given)
        for answer in dict.fromkeys(given)
    }


def _agree(answers: list[str]) -> bool:
    return len(set(map(_plain, answers))) == 1


def credit(answer: str | None, label: str, answers: list[str] | None) -> float:
    """Return what an answer scores, from 0 to 1, against one truth or several people's."""
    if answer is None:
        return 0
    if not answers:
        return float(credits(answer, None) == credits(label, None))
    return credits(label, answers).get(_plain(answer) if _agree(answers) else normalize(answer), 0)


def rightness(data: Dataset, rows: Rows, answers: list[str | None]) -> np.ndarray:
    """Return (rows,), the credit of each row's answer."""
    truths = data.values("label", rows), data.values("answers", rows)
    return np.array(list(map(credit, answers, *truths)), float)


def tally(right: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return (rows, 2) terms of the mean of `right` over the rows that `among` marks."""
    return np.stack([right * among, among], axis=1).astype(float)
