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
      face: {modality: numbers, columns: "AU*"}

experiments:
  ravdess:
    dataset: ravdess
    task: classify
    split: {column: fold, inner_folds: 3}
    models:
      voice: {model: linear, modalities: [audio], loss: squared, search: {l2: [1, 3, 10, 30]}}
      face: {model: linear, modalities: [face], search: {l2: [0.001, 0.01, 0.1, 1]}}
      fusion: {model: stacking, members: [voice, face]}
