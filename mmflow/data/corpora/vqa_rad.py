"""VQA-RAD (Lau et al., 2018), in the split of Nguyen et al. (2019).

    trainset.json, testset.json    lists of `image_name`, `question`, `answer`, `answer_type`
    IMAGE.jpg                      anywhere below `path`

A question's type is `open` or `closed`.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmflow.core.errors import MmflowError
from mmflow.data.corpora import split_named_in
from mmflow.data.corpora.named_images import NamedImages, image_id, json_files, read_items
from mmflow.data.questions import Question

_METADATA = ("image_organ", "phrase_type")


class VqaRad(NamedImages):
    """Reads VQA-RAD: clinicians' questions about radiology images."""

    default_features = {"image": {"kind": "grid"}}

    def annotations(self, path: Path) -> dict[str, list[Path]]:
        if not (files := [file for file in json_files(path, "set") if split_named_in(file.stem)]):
            raise MmflowError(
                f"{path} holds no trainset.json or testset.json. Point `path` at their folder. For "
                "a table of questions, use `corpus: manifest`."
            )
        return {"questions": files}

    def questions(self, path: Path, file: Path) -> Iterator[Question]:
        split = split_named_in(file.stem)

        def convert(number: int, item: dict[str, Any]) -> Question:
            return Question(
                id=f"{split}-{number:05}",
                image_id=image_id(item["image_name"]),
                text=item["question"].strip(),
                label=None if item["answer"] is None else str(item["answer"]).strip().lower(),
                split=split,
                question_type=item["answer_type"].strip().lower(),
                metadata={key: str(item[key]) for key in _METADATA if key in item},
            )

        return read_items(file, "", convert)
