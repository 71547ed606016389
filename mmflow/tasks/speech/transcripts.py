"""A model's units: finding them in the training transcripts, and scoring a model of phones."""

from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

from mmflow.core.errors import MmflowError
from mmflow.data.shards import Dataset, Rows
from mmflow.tasks.speech.text import SPACE, Units, comparable, survey_units
from mmflow.training.model import Facts, Measures, Prediction


def survey_transcripts(config: Any, data: Dataset, rows: Rows) -> Facts:
    """Return the fact `units`, from the training transcripts."""
    texts = data.values("text", rows)
    units = survey_units(texts, config.units, config.lexicon, data.language, config.bpe_size)
    return {"units": units}


def with_new_units(facts: Facts, data: Dataset, rows: Rows) -> Facts:
    """Return the fact `units` with any new letters or words at its end, or else nothing."""
    if facts["units"]["kind"] not in ("char", "word"):
        return {}
    units = Units(**facts["units"])
    spelt = {symbol for text in data.values("text", rows) for symbol in units.spell(text)}
    if not (new := sorted(spelt - units.numbers.keys())):
        return {}
    return {"units": facts["units"] | {"symbols": [*units.symbols, *new]}}


def units_in(facts: Facts, config: Any) -> Units:
    """Return the units in a model's facts, which must be of the kind in its settings."""
    units = Units(**facts["units"])
    if units.kind != config.units:
        raise MmflowError(f"The `init_from` model has `units: {units.kind}`. Use the same.")
    return units


def phone_errors(
    units: Units, data: Dataset, rows: Rows, predictions: list[Prediction]
) -> Measures:
    """Return the terms of `per` for a model of phones, by the transcripts in its own lexicon."""
    if units.kind != "phone":
        return {}
    terms = []
    for text, prediction in zip(data.values("text", rows), predictions, strict=True):
        symbols = units.spell(comparable(text or "", data.language))
        said = [units.number_of(symbol) for symbol in symbols if symbol != SPACE]
        heard = [units.number_of(symbol) for symbol in prediction["phones"].split()]
        terms.append((Levenshtein.distance(said, heard), len(said)))
    return {"per": np.array(terms)}
