"""Write results/report.html, and bring MLflow up to date with the results on disk."""

from mmflow.config.project import Project
from mmflow.core.console import console
from mmflow.core.files import write_text
from mmflow.report.page import render_page
from mmflow.report.runs import finished_records, read_summary
from mmflow.report.terminal import print_scores
from mmflow.tracking import Tracker


def report(project: Project) -> None:
    folders = {name: project.results / name for name in project.names("experiments")}
    summaries = {name: read_summary(folder) for name, folder in folders.items()}
    write_text(project.results / "report.html", render_page(project.results, summaries))
    for name, summary in summaries.items():
        if summary:
            Tracker(project.home, name).show(finished_records(folders[name], summary))
            print_scores(summary)
    console.print("Open results/report.html, or compare runs with `mlflow ui --workers 1`.")
