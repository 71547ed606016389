"""Tasks, a package each, with their own models, losses, metrics and figures."""

TASKS = {
    "speech": "mmflow.tasks.speech.task:Speech",
}
