"""CLEVR (Johnson et al., 2017), and what its generator writes.

    questions/CLEVR_SPLIT_questions.json   test questions have no answers or programs
    scenes/CLEVR_SPLIT_scenes.json         optional
    images/SPLIT/CLEVR_SPLIT_000000.png    optional where there is a scene

The release calls a node's function `function`, and its answers are strings. The generator calls it
`type`, and has booleans and integers too.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmflow.core.errors import MmflowError
from mmflow.data.corpora.named_images import NamedImages, image_id, json_files, read_items
from mmflow.data.example import SPLIT_NAMES
from mmflow.data.questions import RELATIONS, Question

_TYPES = {
    "count": "count",
    "exist": "exist",
    **dict.fromkeys(["equal_integer", "less_than", "greater_than"], "compare_number"),
    **{
        f"{verb}_{attribute}": question_type
        for verb, question_type in [("query", "query_attribute"), ("equal", "compare_attribute")]
        for attribute in ("size", "color", "material", "shape")
    },
}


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
            if isinstance(answer, bool):
                answer = "yes" if answer else "no"
            return Question(
                id=f"{subset}-{int(item.get('question_index', number)):07}",
                image_id=image_id(item["image_filename"]),
                text=item["question"].strip(),
                label=None if answer is None else str(answer),
                split=split,
                question_type=_TYPES.get(program[-1]["function"]) if program else None,
                program=program,
            )

        return read_items(file, "questions", convert)

    def scenes(self, file: Path) -> Iterator[dict[str, Any]]:
        return read_items(file, "scenes", _scene)


def _scene(number: int, item: dict[str, Any]) -> dict[str, Any]:
    objects, related = item["objects"], item["relationships"]
    keys = ("size", "color", "material", "shape", "3d_coords", "pixel_coords")
    for relation in RELATIONS:
        others = {other for indices in related[relation] for other in indices}
        if len(related[relation]) != len(objects) or not others <= set(range(len(objects))):
            raise ValueError(f"{relation!r} does not fit its {len(objects)} objects")
    return {
        "id": image_id(item["image_filename"]),
        "objects": [{key: thing[key] for key in keys} for thing in objects],
        "directions": {relation: item["directions"][relation] for relation in RELATIONS},
        "relationships": related,
    }
