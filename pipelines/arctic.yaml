# CMU ARCTIC: the phone of each frame. For TIMIT, use `corpus: timit`. See docs/speech.md.
datasets:
  arctic:
    corpus: arctic
    path: /data/arctic
    features:
      audio: {kind: log_mel, mels: 40}

experiments:
  arctic:
    dataset: arctic
    task: phones
    models:
      framewise:
        encoder: {kind: conv, width: 128, blocks: 3, kernel: 5, channels: 16}
        augment: {warp: 0, frequency_masks: 1, time_masks: 0.5}
        train: {epochs: 60, batch_size: 8}
