# The demo: generated speech, and a small CTC model. Every key is listed in docs/configuration.md.
generate:
  speech:
    kind: speech
    speakers: 12
    utterances: 30

datasets:
  speech:
    corpus: sphinx
    path: data/generated/speech
    workers: 2  # through Ray Data, as a large corpus would go
    features:
      audio: {kind: log_mel, mels: 40}

experiments:
  speech:
    dataset: speech
    task: speech
    models:
      ctc:
        model: conv_ctc
        units: char
        width: 96
        blocks: 3
        stride: 4
        train: {epochs: 25, lr: 0.003, workers: 1}  # with `workers` set, through Ray Train
