"""CLEVR (Johnson et al., 2017), and what its generator writes.

    questions/CLEVR_SPLIT_questions.json   test questions have no answers or programs
    scenes/CLEVR_SPLIT_scenes.json         optional
    images/SPLIT/CLEVR_SPLIT_000000.png    optional where there is a scene

The release calls a node's function `function`, and its answers are strings. The generator calls it
`type`, and has booleans and integers too. Objects can have other attributes than CLEVR's.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmflow.core.errors import MmflowError
from mmflow.data.corpora.named_images import NamedImages, image_id, json_files, read_items
from mmflow.data.example import SPLIT_NAMES
from mmflow.data.questions import POINTS, RELATIONS, Question

_TYPES = {
    "count": "count",
    "exist": "exist",
    **dict.fromkeys(["equal_integer", "less_than", "greater_than"], "compare_number"),
}
_TYPES_BY_VERB = {"query": "query_attribute", "equal": "compare_attribute"}


class Clevr(NamedImages):
    """Reads CLEVR: questions with their answers and programs, and the images' scene graphs."""

    def annotations(self, path: Path) -> dict[str, list[Path]]:
        if not (questions := json_files(path, "questions")):
            raise MmflowError(
                f"{path} holds no file such as CLEVR_train_questions.json. "
                "Point `path` at the folder with questions/, scenes/ and images/."
            )
        return {"questions": questions, "scenes": json_files(path, "scenes")}

    def questions(self, path: Path, file: Path) -> Iterator[Question]:
        subset = re.sub("(?i)^clevr[-_]|[-_]?questions$", "", file.stem) or "question"
        named = re.search("train|val|test", subset.lower())  # CoGenT has trainA and valB
        split = SPLIT_NAMES[named[0]] if named else None

        def convert(number: int, item: dict[str, Any]) -> Question:
            program = item.get("program") or None
            for node in program or ():
                if "function" not in node:
                    node["function"] = node["type"]
            answer = item.get("answer")
            return Question(
                id=f"{subset}-{int(item.get('question_index', number)):07}",
                image_id=image_id(item["image_filename"]),
                text=item["question"].strip(),
                label=None if answer is None else _text(answer),
                split=split,
                question_type=_type_of(program[-1]["function"]) if program else None,
                program=program,
            )

        return read_items(file, "questions", convert)

    def scenes(self, file: Path) -> Iterator[dict[str, Any]]:
        return read_items(file, "scenes", _scene)


def _type_of(function: str) -> str | None:
    return _TYPES.get(function) or _TYPES_BY_VERB.get(function.partition("_")[0])


def _object(thing: dict[str, Any]) -> dict[str, Any]:
    """Every key that holds a text or a boolean is an attribute."""
    kept = {key: thing[key] for key in POINTS}
    for key, value in thing.items():
        if isinstance(value, str | bool):
            kept[key] = _text(value)
    return kept


def _text(value: Any) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def _scene(number: int, item: dict[str, Any]) -> dict[str, Any]:
    objects, related = item["objects"], item["relationships"]
    for relation in RELATIONS:
        others = {other for indices in related[relation] for other in indices}
        if len(related[relation]) != len(objects) or not others <= set(range(len(objects))):
            raise ValueError(f"{relation!r} does not fit its {len(objects)} objects")
    return {
        "id": image_id(item["image_filename"]),
        "objects": list(map(_object, objects)),
        "directions": {relation: item["directions"][relation] for relation in RELATIONS},
        "relationships": related,
    }
