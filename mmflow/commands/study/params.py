"""A study's design as params.yaml, and as a few lines for the terminal."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from mmflow.commands.study.columns import sample_of, word_count
from mmflow.commands.study.design import Design, Input
from mmflow.core.figures import shorten
from mmflow.data.tables.table import matching

NAME = "study"  # of the dataset, and of the experiment
ENCODERS = {
    "audio": "openai/whisper-base",
    "image": "facebook/dinov2-small",
    "video": "facebook/dinov2-small",
    "english": "sentence-transformers/all-mpnet-base-v2",
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
TUNED_LAYERS = 5
TUNING = {"epochs": 3, "backbone_lr": 0.0001}

# Tuning gains little on fewer texts, and takes over half an hour on two cores for more words.
_LEAST_TUNED_TEXTS, _MOST_TUNED_WORDS = 500, 150_000
_MOST_CROSS_VALIDATED = 10_000  # rows
_FOLDS, _INNER_FOLDS = 5, 3
_IMBALANCE = 4  # of the largest class to the smallest, from which accuracy misleads
_STRENGTHS = {"classify": [0.001, 0.01, 0.1, 1], "regress": [0.001, 0.01, 0.1, 1, 10, 100]}
_ENGLISH = {"the", "and", "of", "to", "is", "it", "that", "with", "this", "was", "you", "for", "at"}
_PLAIN = re.compile(r"(?!(true|false|yes|no|on|off|null|y|n)$)[a-z][\w/.-]*", re.ASCII | re.I)
_COMMENTS = {
    "audio": "the mean and deviation of each layer",
    "video": "on 8 frames of each clip",
}


def write_params(design: Design, path: str) -> str:
    """Return the text of params.yaml, given the table's path as that should hold it."""
    targets = shorten(", ".join(design.targets), 40)
    lines = [
        f"# Which inputs tell {targets}, alone and together? Edit this file, and run `dvc repro`.",
        "datasets:",
        f"  {NAME}:",
        "    corpus: manifest",
        f"    path: {_yaml(path)}",
    ]
    if design.source.joined:
        lines.append(f"    join: {_yaml(list(design.source.joined))}  # by the column `id`")
    lines.append(f"    columns: {_yaml(design.roles)}")
    lines.append("    features:  # each is computed once, for all models and folds")
    for each in design.inputs:
        block, comment = _features(design, each)
        lines.append(f"      {each.name}: {_yaml(block)}" + (f"  # {comment}" if comment else ""))
    lines += ["", "experiments:", f"  {NAME}:", f"    dataset: {NAME}", f"    task: {design.task}"]
    if _is_imbalanced(design):
        lines.append("    metric: macro_f1  # as some classes are much rarer than others")
    split, comment = _split(design)
    lines += [f"    split: {_yaml(split)}  # {comment}", "    models:"]
    lines += [f"      {line}" for line in _models(design)]
    return "\n".join(lines) + "\n"


def describe(design: Design) -> Iterator[str]:
    """Yield a line for each guess: what becomes of each column, and how the rows are split."""
    table, uses = design.source.table, defaultdict(list)
    yield f"{table.path.name} has {len(table):,} rows."
    for file in design.source.joined:
        yield f"{file} has the same ids, so its columns are joined to them."
    for each in design.inputs:
        origin = each.file or _listed(each.columns)
        yield f"  {origin}: the input {each.name} ({_how(design, each)})"
    for column, use in design.uses.items():
        uses[use].append(column)
    for use, columns in uses.items():
        yield f"  {_listed(columns)}: {use}"
    yield f"The test is {_split(design)[1]}."
    if len(design.inputs) == 1:
        yield "With only one input, there is nothing to fuse."
    for warning in design.warnings:
        yield f"Warning: {warning}"


def _listed(columns: list[str]) -> str:
    if len(columns) > 4:
        return f"{columns[0]}, {columns[1]} and {len(columns) - 2:,} more"
    return ", ".join(columns)


def _how(design: Design, each: Input) -> str:
    if not (encoder := _encoder(design, each)):
        return each.modality
    return f"{each.modality}, {'tuning' if _is_tuned(design, each) else 'through'} {encoder}"


def _encoder(design: Design, each: Input) -> str | None:
    if each.modality != "text":
        return ENCODERS.get(each.modality)
    words = " ".join(sample_of(design.source.table, each.columns[0])).lower().split()
    is_english = np.mean([word in _ENGLISH for word in words]) >= 0.06
    return ENCODERS["english" if is_english else "multilingual"]


def _is_tuned(design: Design, each: Input) -> bool:
    if each.modality != "text":
        return False
    table, (column,) = design.source.table, each.columns
    words = len(table) * np.mean(list(map(word_count, sample_of(table, column))))
    texts = pc.count_distinct(table.filled(column)).as_py()
    return bool(texts >= _LEAST_TUNED_TEXTS and words <= _MOST_TUNED_WORDS)


def _features(design: Design, each: Input) -> tuple[dict[str, Any], str | None]:
    block: dict[str, Any] = {} if each.name == each.modality else {"modality": each.modality}
    if each.file:
        return block | {"file": each.file}, "it has an item for each row, in the table's order"
    if each.modality in ("numbers", "categories"):
        return block | {"columns": _pattern(design, each.columns)}, None
    block["column"] = each.columns[0]
    if _is_tuned(design, each):
        return block, "its encoder is tuned below"
    if encoder := _encoder(design, each):
        block |= {"kind": "pretrained", "name": encoder}
    return block, _COMMENTS.get(each.modality)


def _pattern(design: Design, columns: list[str]) -> str | list[str]:
    """A pattern such as `au*`, if it stands for just these columns."""
    # A pattern never takes the column of a medium or a text.
    media = (each for each in design.inputs if each.modality not in ("numbers", "categories"))
    names = set(design.source.table.names) - {column for each in media for column in each.columns}
    pattern = os.path.commonprefix(columns) + "*"  # noqa: RUF071
    is_exact = (
        len(columns) > 2 and pattern != "*" and set(matching([pattern], names)) == set(columns)
    )
    return pattern if is_exact else columns


def _is_imbalanced(design: Design) -> bool:
    if design.task != "classify" or len(design.targets) > 1:
        return False
    labels = design.source.table.filled(design.targets[0]).drop_null()
    counts = labels.value_counts().field("counts").to_numpy()
    return bool(counts.max() >= _IMBALANCE * counts.min())


def _split(design: Design) -> tuple[dict[str, Any], str]:
    """The experiment's `split`, and a few words for it."""
    if design.has_test:
        return {"method": "given"}, "the table's own"
    groups = design.groups or len(design.source.table)
    apart = f", with each {design.roles['group']} on one side" if design.groups else ""
    # Settings are chosen more surely on several inner folds, where there are groups enough.
    inner = {"inner_folds": _INNER_FOLDS} if groups >= 2 * _INNER_FOLDS else {}
    if design.fold_column:
        return {"column": design.fold_column} | inner, "each of the table's own folds in turn"
    is_slow = any(_is_tuned(design, each) for each in design.inputs)
    if is_slow or len(design.source.table) > _MOST_CROSS_VALIDATED:
        return {"method": "holdout"}, f"a fifth of the rows{apart}"
    folds = min(_FOLDS, groups)
    return {"method": "kfold", "folds": folds} | inner, f"each of {folds} folds in turn{apart}"


def _models(design: Design) -> Iterator[str]:
    yield "# Each input alone. A search sees no test rows."
    for each in design.inputs:
        if not _is_tuned(design, each):
            search = {"l2": _STRENGTHS[design.task]}
            block = {"model": "linear", "modalities": [each.name], "search": search}
            yield f"{each.name}: {_yaml(block)}"
            continue
        encoder = {"kind": "huggingface", "name": _encoder(design, each), "tune": TUNED_LAYERS}
        yield from [f"{each.name}:", "  model: mlp", f"  modalities: [{each.name}]"]
        yield "  encoders:  # `tune` is a number of top layers, or false, lora or true"
        yield f"    {each.name}: {_yaml(encoder)}"
        if design.task == "regress":
            yield "  loss: absolute"
        yield f"  train: {_yaml(TUNING)}"
    if len(design.inputs) > 1:
        yield "# Their predictions together, weighted by how well they do on held-out rows."
        members = [each.name for each in design.inputs]
        yield f"fusion: {_yaml({'model': 'stacking', 'members': members})}"
        yield "# Where inputs mean something only in combination, add a network that sees them all:"
        yield "# joint: {model: fusion, method: tensor}"


def _yaml(value: Any) -> str:
    """A value on one line, with quotes around any text that needs them."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False)
