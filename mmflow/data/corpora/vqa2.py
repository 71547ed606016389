"""VQA v2 (Goyal et al., 2017).

v2_OpenEnded_mscoco_SUBSET_questions.json
v2_mscoco_SUBSET_annotations.json         ten answers a question; none for the test subsets
SUBSET/COCO_SUBSET_000000000009.jpg
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmflow.core.errors import MmflowError
from mmflow.data.corpora import split_named_in
from mmflow.data.corpora.named_images import NamedImages, json_files, read_items
from mmflow.data.questions import Question


class Vqa2(NamedImages):
    """Reads VQA v2: questions about COCO images, with ten answers each outside the test subsets."""

    default_features = {"image": {"kind": "grid"}}

    def annotations(self, path: Path) -> dict[str, list[Path]]:
        questions = [file for file in json_files(path, "questions") if _subset(file)]
        if not questions:
            raise MmflowError(
                f"{path} holds no file such as v2_OpenEnded_mscoco_train2014_questions.json. "
                "Point `path` at its folder."
            )
        if "test2015" in map(_subset, questions):  # which includes test-dev
            questions = [file for file in questions if _subset(file) != "test-dev2015"]
        return {"questions": questions, "answers": json_files(path, "annotations")}

    def questions(self, path: Path, file: Path) -> Iterator[Question]:
        subset = _subset(file)
        folder = subset.replace("-dev", "")
        split = split_named_in(folder)

        def convert(number: int, item: dict[str, Any]) -> Question:
            image = f"COCO_{folder}_{int(item['image_id']):012}"
            return Question(str(item["question_id"]), image, item["question"].strip(), split=split)

        questions = read_items(file, "questions", convert)
        if answers := [f for f in json_files(path, "annotations") if _subset(f) == subset]:
            return _answered(questions, answers[0])
        if split != "test":
            raise MmflowError(f"{file} has no v2_mscoco_{subset}_annotations.json. Download it.")
        return questions


def _subset(file: Path) -> str:
    match = re.search(r"(train|val|test(-dev)?)\d{4}", file.name.lower())
    return match[0] if match else ""


def _answered(questions: Iterator[Question], file: Path) -> Iterator[Question]:
    """Add each question's answers. The published files share an order, so few are buffered."""
    annotations, waiting = read_items(file, "annotations", _annotation), dict[str, Any]()
    for question in questions:
        while question.id not in waiting:
            if not (annotation := next(annotations, None)):
                raise MmflowError(f"{file} does not answer question {question.id}. Fetch it again.")
            waiting[annotation[0]] = annotation[1:]
        question.label, question.question_type, question.answers = waiting.pop(question.id)
        yield question


def _annotation(number: int, item: dict[str, Any]) -> tuple[Any, ...]:
    answers = [answer["answer"] for answer in item["answers"]]
    return str(item["question_id"]), item["multiple_choice_answer"], item["answer_type"], answers
