"""The report: one page that needs no other file."""

import base64
import functools
import json
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2

from mmflow.core.figures import spoken
from mmflow.core.files import read_json
from mmflow.report.inputs import input_tables
from mmflow.report.scores import (
    LEADING,
    beaten_by,
    breakdowns,
    format_score,
    format_value,
    leaderboard,
    overview,
    parts,
    unscored_note,
)


def render_page(results: Path, summaries: dict[str, dict[str, Any] | None]) -> str:
    """Return report.html, given the folder of results and each experiment's summary, if any."""

    @functools.cache
    def figures(experiment: str, label: str | None = None, kind: str = "png") -> Any:
        files = (results / experiment).glob(f"{label}/figures/*.{kind}" if label else f"*.{kind}")
        return [(f.stem, base64.b64encode(f.read_bytes()).decode()) for f in sorted(files)]

    def marked(experiment: str, label: str) -> Any:
        files = sorted((results / experiment).glob(f"{label}/figures/*.json"))
        return [(file.stem, read_json(file)) for file in files]

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mmflow", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        summaries=summaries,
        figures=figures,
        marked=marked,
        leaderboard=leaderboard,
        overview=list(overview(summaries)),
        spoken=spoken,
        parts=parts,
        unscored_note=unscored_note,
        beaten_by=beaten_by,
        breakdowns=breakdowns,
        input_tables=input_tables,
        choices=_choices,
        format_score=format_score,
        format_value=format_value,
        leading=LEADING,
        as_json=lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    )


def _choices(entry: dict[str, Any]) -> str:
    by_fold = {fit["fold"]: fit["chosen"] for fit in entry["fits"]}
    counts = Counter(
        ", ".join(f"{k} {v}" for k, v in choice.items()) for choice in by_fold.values()
    )
    if len(by_fold) == 1:
        return next(iter(counts))
    return "; ".join(f"{text} in {n} of {len(by_fold)} folds" for text, n in counts.most_common(5))
