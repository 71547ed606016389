# LibriSpeech, whole or in part. Without a test-* subset, a fifth of the speakers are held out.
# wav2vec2 was trained on every train-* subset, so its experiment tests
# only on dev-* or test-*, and needs one of them. See docs/speech.md.
datasets:
  librispeech:
    corpus: librispeech
    path: /data/LibriSpeech
    # subsets: [train-clean-100, dev-clean, test-clean]
    features:
      audio: {kind: waveform}
  frames:
    corpus: librispeech
    path: /data/LibriSpeech
    features:
      audio: {kind: log_mel}
  # paper:
  #   corpus: librispeech
  #   path: /data/LibriSpeech
  #   features:
  #     audio: {kind: spectrogram}

experiments:
  librispeech:
    dataset: librispeech
    task: speech
    models:
      wav2vec2: {name: facebook/wav2vec2-base-960h}
  from_scratch:
    dataset: frames
    task: speech
    models:
      ctc:
        model: conv_ctc
        width: 256
        blocks: 8
        train: {epochs: 10, batch_size: 8, lr: 0.002}
  # Deep Speech 2 at its published size, for several GPUs.
  # paper:
  #   dataset: paper
  #   task: speech
  #   models:
  #     deep_speech2:
  #       width: 1024
  #       layers: 5
  #       train: {epochs: 70, batch_size: 64, lr: 0.00015, clip: 400, workers: 4}
  #     with_lm: {reuse: deep_speech2, decoder: {order: 5, beam: 500}}
