"""Choosing a study's task, inputs and split from its table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from mmflow.commands.study.columns import guess_column, numbers_in
from mmflow.commands.study.giveaways import gives_away
from mmflow.commands.study.tables import Source
from mmflow.core.errors import MmflowError
from mmflow.data.corpora import split_named_in
from mmflow.data.corpora.manifest.roles import ROLES, find_roles
from mmflow.data.features import FEATURES
from mmflow.data.sources import InputSource
from mmflow.data.tables import Table, stem_of

_MOST_GRADES = 20  # of a rating scale, whose steps can pass for classes
_LEAST_GROUPS = 3  # with which a training set still has two, for validation
_LEAST_IN_FAMILY = 3  # columns such as AU01 and AU02, which become an input of their own
_MOST_FAMILIES = 6
_FOLD_NAME = re.compile(r"(cv_?|k_?)?folds?(_(id|number|no))?|split")
_SOURCE_NAME = re.compile(r"(video|movie|recording|session|dialogue|conversation|meeting)_?id")
# Names that mean something else in params.yaml, or to YAML itself.
_TAKEN = {*FEATURES, "fusion", "mean", "most_frequent", "targets"}
_TAKEN |= {"true", "false", "yes", "no", "on", "off", "null", "y", "n"}


@dataclass
class Input:
    """One input of the study. It comes from `columns`, or else from a NumPy `file`."""

    modality: str
    columns: list[str]
    file: str | None = None
    name: str = ""


@dataclass
class Design:
    """The choices that params.yaml will hold.

    Attributes:
        source: The data.
        task: `classify` or `regress`.
        targets: Their columns.
        roles: The dataset's `columns`.
        inputs: The inputs.
        groups: How many different groups there are, or 0 without any.
        has_test: Whether the table marks its own test rows.
        fold_column: The column that gives each row's fold, if any.
        uses: What becomes of each column that is no input, in words.
        warnings: For the user.
    """

    source: Source
    task: str
    targets: list[str]
    roles: dict[str, Any] = field(default_factory=dict)
    inputs: list[Input] = field(default_factory=list)
    groups: int = 0
    has_test: bool = False
    fold_column: str | None = None
    uses: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def design_study(
    source: Source, targets: Sequence[str], group: str | None, task: str | None
) -> Design:
    """Work out a study, given the columns and the task that the user has named, if any."""
    table = source.table
    keys = [table.require(name, "Name the right one with --target.") for name in targets]
    design = Design(source, task or _guess_task(table, keys), keys)
    role = "label" if design.task == "classify" else "target"
    design.roles[role] = keys[0] if len(keys) == 1 else keys
    design.uses |= dict.fromkeys(keys, f"the target, to {design.task}")
    for key in keys:
        if design.task == "regress":
            table.numbers(key, "Use --task classify, or name a column of numbers")
        if _distinct(table, key) < 2:
            raise MmflowError(
                f"{table.path}: {key} has fewer than two values. Name another target."
            )
    _choose_split(design)
    _choose_group(design, group)
    _choose_inputs(design)
    for role in "label", "tags", "anomaly", "group":  # which the reader would otherwise guess
        if role not in design.roles and not set(ROLES[role]).isdisjoint(table.names):
            design.roles[role] = None
    if "id" in table.names and _distinct(table, "id") < len(table):
        design.roles["id"] = None
    return design


def _distinct(table: Table, name: str) -> int:
    return pc.count_distinct(table.filled(name)).as_py()


def _guess_task(table: Table, targets: list[str]) -> str:
    columns: list[Any] = [numbers_in(table, name) for name in targets]
    if any(numbers is None for numbers in columns):
        return "classify"
    values = np.unique(np.concatenate(columns))
    values = values[~np.isnan(values)]
    if len(values) <= 2:
        return "classify"
    if len(targets) > 1 or np.any(values != values.round()):
        return "regress"
    if len(values) <= _MOST_GRADES:
        return "classify"
    is_named_a_class = targets[0] in ROLES["label"] or targets[0].endswith(("_id", "class"))
    return "classify" if is_named_a_class and len(values) <= len(table) / 2 else "regress"


def _choose_split(design: Design) -> None:
    table = design.source.table
    splits = set(design.source.splits)
    for name in table.names:
        if name not in design.uses and _FOLD_NAME.fullmatch(name):
            is_numbered = numbers_in(table, name) is not None
            if (is_numbered or name != "split") and 1 < _distinct(table, name) <= _MOST_GRADES:
                design.fold_column, design.uses[name] = name, "the folds"
    if design.fold_column == "split":
        design.roles["split"] = None
    for name in find_roles(table, design.roles, {}).columns.get("split", ()):
        splits |= set(map(split_named_in, table.filled(name).drop_null().unique().to_pylist()))  # type: ignore[arg-type]
        design.uses[name] = "the split"
    design.has_test = "test" in splits
    if design.has_test and design.fold_column:
        design.uses[design.fold_column] = "left out: the table's own test is used instead"
        design.fold_column = None


def _choose_group(design: Design, named: str | None) -> None:
    table = design.source.table
    if named:
        name = table.require(named, "Name the right one with --group.")
        if name in design.targets:
            raise MmflowError(
                f"--group and --target both name {name}, so no class would be on both sides of a "
                "split. Leave --group out."
            )
    else:
        usual = [*ROLES["group"], *filter(_SOURCE_NAME.fullmatch, table.names)]
        free = (name for name in usual if name in table.names and name not in design.uses)
        name = next((n for n in free if _LEAST_GROUPS <= _distinct(table, n) < len(table)), "")
    if not name:
        if not (design.has_test or design.fold_column):
            design.warnings.append(
                "No column seems to name a speaker or a source. If several rows can share one, "
                "name its column with --group, or the scores will be too high."
            )
        return
    design.roles["group"], design.groups = name, _distinct(table, name)
    design.uses[name] = "the group, which no split divides"
    if design.groups < _LEAST_GROUPS and not design.has_test:
        raise MmflowError(
            f"{table.path}: {name} has {design.groups} values, and testing on unseen groups needs "
            f"{_LEAST_GROUPS}. Name another column with --group, or leave that out."
        )


def _choose_inputs(design: Design) -> None:
    table = design.source.table
    guesses = {name: guess_column(table, name) for name in table.names if name not in design.uses}
    found = [(name, modality) for name, guess in guesses.items() for modality in guess.modalities]
    design.uses |= {name: f"left out: {g.reason}" for name, g in guesses.items() if g.reason}
    design.uses |= _segment_columns(design, found)
    found = [(name, modality) for name, modality in found if name not in design.uses]
    causes = {
        name: cause for name, modality in found if (cause := _giveaway(design, name, modality))
    }
    is_all = len(causes) == len(found) and not design.source.arrays
    for name, cause in causes.items():
        if is_all:
            design.warnings.append(f"{name} {cause}. It is kept, as there is no other input.")
            continue
        design.uses[name] = "left out: gives the target away"
        design.warnings.append(
            f"{name} {cause}, so it is left out. If new examples will have it too, add it under "
            "`features`."
        )
    design.inputs = _gather([pair for pair in found if pair[0] not in design.uses], design.source)
    if not design.inputs:
        reasons = "; ".join(f"{name} is {use}" for name, use in list(design.uses.items())[:8])
        raise MmflowError(
            f"{table.path} has no column that can be an input ({reasons}). Add columns of file "
            "names, texts, numbers or categories."
        )
    _name(design.inputs)


def _segment_columns(design: Design, found: list[tuple[str, str]]) -> dict[str, str]:
    """The columns with which the reader will cut each row's sound and picture."""
    timed = {
        modality: InputSource(modality=modality, column=name)
        for name, modality in found
        if modality in ("audio", "video")
    }
    roles = find_roles(design.source.table, design.roles, timed).columns
    cutting = (role for role in ("start", "end", "duration", "channel") if role in roles)
    return {roles[role][0]: f"the segment's {role}" for role in cutting}


def _giveaway(design: Design, name: str, modality: str) -> str | None:
    table, is_number = design.source.table, design.task == "regress"
    causes = (gives_away(table, name, modality, target, is_number) for target in design.targets)
    return next(filter(None, causes), None)


def _gather(found: list[tuple[str, str]], source: Source) -> list[Input]:
    """Numbers that belong together become one input, and so do all categories."""
    inputs = [Input(kind, [name]) for name, kind in found if kind not in ("numbers", "categories")]
    families = defaultdict(list)
    for name in (name for name, modality in found if modality == "numbers"):
        files = (file for file, columns in source.joined.items() if name in columns)
        prefix = re.split(r"[\W\d_]", name)[0]
        families[next((stem_of(Path(file)) for file in files), prefix)].append(name)
    others = []
    largest = sorted(families, key=lambda family: -len(families[family]))[:_MOST_FAMILIES]
    for family, names in families.items():
        if family in largest and len(names) >= _LEAST_IN_FAMILY:
            inputs.append(Input("numbers", names, name=family))
        else:
            others += names
    categories = [name for name, modality in found if modality == "categories"]
    for modality, names in ("numbers", others), ("categories", categories):
        if names:
            inputs.append(Input(modality, names, name=names[0] if len(names) == 1 else modality))
    return inputs + [Input("array", [], file, Path(file).stem) for file in source.arrays]


def _name(inputs: list[Input]) -> None:
    """An input that is alone in its modality has that name, and any other its column's."""
    taken: set[str] = set()
    for each in inputs:
        is_alone = sum(other.modality == each.modality for other in inputs) == 1
        wanted = each.name or (each.modality if is_alone else each.columns[0])
        name = re.sub(r"[^a-z0-9]+", "_", wanted.lower()).strip("_")
        if not name[:1].isalpha():
            name = f"{each.modality}_{name}".strip("_")
        while name in taken or (name in _TAKEN and name != each.modality):
            name = f"{name}_{each.modality}"
        taken.add(name)
        each.name = name
