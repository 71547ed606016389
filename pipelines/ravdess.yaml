# RAVDESS: emotion from the voice and from facial action units, in five published folds of actors.
# The folder holds manifest.csv, with the columns id, audio, actor, emotion and fold, and
# action_units_mean.csv. See docs/studies.md.
datasets:
  ravdess:
    corpus: manifest
    path: /data/ravdess/manifest.csv
    join: action_units_mean.csv
    columns: {label: emotion, group: actor}
    features:
      audio: {kind: pretrained, name: openai/whisper-base}
      audio_small:  # a larger model, which runs only as far as these layers
        {modality: audio, column: audio, kind: pretrained, name: openai/whisper-small, layers: [4, 5, 6]}
      face: {modality: numbers, columns: "AU*"}

experiments:
  ravdess:
    dataset: ravdess
    task: classify
    split: {column: fold, inner_folds: 3}
    models:
      voice: {model: linear, modalities: [audio], loss: squared, search: {l2: [1, 3, 10]}}
      voice_small: {model: linear, modalities: [audio_small], loss: squared, search: {l2: [1, 3, 10]}}
      face: {model: linear, modalities: [face], search: {l2: [0.001, 0.01, 0.1, 1]}}
      early: {model: linear, loss: squared, search: {l2: [0.01, 0.03, 0.1]}}  # on all inputs
      fusion: {model: stacking, members: [voice, voice_small, face, early]}
