"""Tasks, a package each, with their own models, losses, metrics and figures."""

TASKS = {
    "alignment": "mmflow.tasks.alignment.task:Alignment",
    "sound_alignment": "mmflow.tasks.alignment.synchrony:SoundAlignment",
    "classify": "mmflow.tasks.classify.task:Classify",
    "face_from_voice": "mmflow.tasks.audiovisual.faces.task:FaceFromVoice",
    "phones": "mmflow.tasks.speech.task:Phones",
    "regress": "mmflow.tasks.regress.task:Regress",
    "retrieve": "mmflow.tasks.retrieve.task:Retrieve",
    "separation": "mmflow.tasks.audiovisual.separation.task:Separation",
    "sound_from_video": "mmflow.tasks.audiovisual.impacts.task:SoundFromVideo",
    "speech": "mmflow.tasks.speech.task:Speech",
    "vqa": "mmflow.tasks.vqa.task:Vqa",
}
