# CMU-MOSI: sentiment from -3 to 3, from the words and from acoustic features, in the standard split.
# The folder holds label.csv, with the columns id, video_id, text, label and mode, and audio.npy,
# with a vector for each of its rows. See docs/studies.md.
datasets:
  mosi:
    corpus: manifest
    path: /data/mosi/label.csv
    columns: {target: label, group: video_id}
    features:
      text: {}
      acoustics: {modality: array, file: audio.npy}

experiments:
  mosi:
    dataset: mosi
    task: regress
    seeds: [0, 1, 2]
    models:
      text:
        model: mlp
        modalities: [text]
        encoders:
          text: {kind: huggingface, name: sentence-transformers/all-mpnet-base-v2, tune: 5}
        loss: absolute
        train: {epochs: 3, backbone_lr: 0.0001}
      audio: {model: linear, modalities: [acoustics], search: {l2: [0.01, 0.1, 1, 10, 100]}}
      fusion: {model: stacking, members: [text, audio]}
