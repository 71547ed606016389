# LibriSpeech, whole or in part. Without a test-* subset, a fifth of the speakers are held out.
datasets:
  librispeech:
    corpus: librispeech
    path: /data/LibriSpeech
    # subsets: [train-clean-100, dev-clean, test-clean]
    features:
      audio: {kind: log_mel}

experiments:
  librispeech:
    dataset: librispeech
    task: speech
    models:
      ctc:
        model: conv_ctc
        width: 256
        blocks: 8
        train: {epochs: 10, batch_size: 8, lr: 0.002}
      # The published size, for several GPUs. It reads `audio: {kind: spectrogram}`.
      # deep_speech2:
      #   width: 1024
      #   layers: 5
      #   train: {epochs: 70, batch_size: 64, lr: 0.00015, clip: 400, workers: 4}
