"""Tasks, a package each, with their own models, losses, metrics and figures."""

TASKS = {
    "classify": "mmflow.tasks.classify.task:Classify",
    "speech": "mmflow.tasks.speech.task:Speech",
}
