# LibriSpeech, whole or in part. Without a test-* subset, a fifth of the speakers are held out.
# wav2vec2 was trained on every train-* subset, so its experiment tests
# only on dev-* or test-*, and needs one of them. See docs/speech.md.
datasets:
  librispeech:
    corpus: librispeech
    path: /data/LibriSpeech
    # subsets: [train-clean-100, dev-clean, test-clean]
    train_chapters: 10  # since nothing is trained here, and all would take 226 GB
    features:
      audio: {kind: waveform}
  frames:
    corpus: librispeech
    path: /data/LibriSpeech
    features:
      audio: {kind: log_mel}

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
