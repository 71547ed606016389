"""The report: one page that needs no other file."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2

from mmflow.report.terminal import format_score, leaderboard


def render_page(results: Path, summaries: dict[str, dict[str, Any] | None]) -> str:
    def figures(experiment: str, label: str) -> list[tuple[str, str]]:
        files = sorted((results / experiment / label / "figures").glob("*.png"))
        return [(file.stem, base64.b64encode(file.read_bytes()).decode()) for file in files]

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
        leaderboard=leaderboard,
        format_score=format_score,
        as_json=lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    )
