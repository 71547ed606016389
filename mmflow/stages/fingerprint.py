"""Tell DVC what it cannot see for itself: installed code, raw media, and files named in settings.

Each later stage depends on one fingerprint, which changes when anything that the stage uses does.
As the first stage of every run, it also makes sure that DVC will destroy and restore nothing
that it should not.
"""

from mmflow.config.datasets import parse_dataset
from mmflow.config.outputs import protect_other_files
from mmflow.config.project import Project
from mmflow.core.files import write_text
from mmflow.stages.dvc_cache import drop_damaged_outputs
from mmflow.stages.prepare import prepare_fingerprint
from mmflow.stages.report import report_fingerprint
from mmflow.stages.used_inputs import generate_fingerprint, write_fingerprint
from mmflow.tracking.local_store import follow_move


def fingerprint(project: Project) -> None:
    """Check params.yaml, and write each later stage's fingerprint."""
    datasets = {name: parse_dataset(project, name) for name in project.names("datasets")}
    protect_other_files(project)
    drop_damaged_outputs(project)
    follow_move(project.home)
    for name in project.names("generate"):
        write_fingerprint(project, f"generate-{name}", generate_fingerprint(project, name))
    plans = []
    for name in project.names("experiments"):
        # These import PyTorch, which a project that only prepares data can do without.
        from mmflow.config.experiments import parse_experiment
        from mmflow.stages.train import train_fingerprint

        plans.append(plan := parse_experiment(project, name))
        plan.check_features(datasets[plan.settings.dataset].feature_settings)
    prepared = {name: prepare_fingerprint(project, dataset) for name, dataset in datasets.items()}
    for name, value in prepared.items():
        write_fingerprint(project, f"prepare-{name}", value)
    for plan in plans:
        write_fingerprint(project, f"train-{plan.name}", train_fingerprint(project, plan, prepared))
    write_fingerprint(project, "report", report_fingerprint(project))
    # Stages depend on these folders even when nothing is written to them, and DVC warns if empty.
    for folder in project.generated, project.generated_marks:
        write_text(folder / ".keep", "")
