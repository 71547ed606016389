"""Tasks, a package each, with their own models, losses, metrics and figures."""

TASKS = {
    "alignment": "mmflow.tasks.alignment.task:Alignment",
    "sound_alignment": "mmflow.tasks.alignment.synchrony:SoundAlignment",
    "classify": "mmflow.tasks.classify.task:Classify",
    "speech": "mmflow.tasks.speech.task:Speech",
    "vqa": "mmflow.tasks.vqa.task:Vqa",
}
