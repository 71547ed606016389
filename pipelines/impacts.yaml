# A generated stick that strikes materials, given its sound. See docs/audiovisual.md.
generate:
  impacts: {kind: impacts, videos: 120}

datasets:
  impacts:
    corpus: greatest_hits
    path: data/generated/impacts
    features:
      audio: {kind: cochleagram}
      video: {kind: frames, size: 48}

experiments:
  impacts:
    dataset: impacts
    task: sound_from_video
    split: {validation: 0}
    models:
      visually_indicated_sounds: {train: {epochs: 20, batch_size: 8}}
