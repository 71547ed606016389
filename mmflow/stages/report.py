"""Write results/report.html, and bring MLflow up to date with the results on disk."""

import os

from mmflow.config.outputs import protect_other_files
from mmflow.config.project import Project
from mmflow.core.code import PACKAGE, digest_code
from mmflow.core.console import console
from mmflow.core.files import write_text
from mmflow.core.hashing import digest, digest_file
from mmflow.report.page import render_page
from mmflow.report.runs import finished_records, read_summary
from mmflow.report.terminal import print_overview
from mmflow.stages.used_inputs import under_dvc, write_fingerprint
from mmflow.tracking import Tracker


def report_fingerprint(project: Project) -> str:
    """Return a hash of all that the stage uses, but for the results, which DVC watches."""
    page = digest_file(PACKAGE / "report" / "page.html")
    return digest(digest_code(__name__), page, project.names("experiments"), project.redo_mark)


def report(project: Project) -> None:
    """Write results/report.html, bring MLflow up to date, and print the overview."""
    protect_other_files(project)
    if under_dvc():
        write_fingerprint(project, "report", report_fingerprint(project))
    folders = {name: project.results / name for name in project.names("experiments")}
    summaries = {name: read_summary(folder) for name, folder in folders.items()}
    write_text(project.report, render_page(project.results, summaries))
    pages = {}
    for name, summary in summaries.items():
        if summary:
            tracker = Tracker(project.home, name)
            tracker.show(finished_records(folders[name], summary))
            pages[name] = tracker.page()
    print_overview(summaries)
    console.print("Open results/report.html for intervals, figures, sound and video.")
    if any(pages.values()) and not os.environ.get("MLFLOW_TRACKING_URI"):
        console.print("To compare runs, start `mlflow ui --workers 1` and open:")
        for name in filter(pages.get, pages):
            console.print(f"  {name}: http://127.0.0.1:5000/{pages[name]}")
