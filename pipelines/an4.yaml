# CMU's AN4: 48 minutes of spelt names, addresses and numbers. See docs/speech.md.
datasets:
  an4:
    corpus: sphinx
    path: /data/an4
    features:
      audio: {kind: log_mel, mels: 40}

experiments:
  an4:
    dataset: an4
    task: speech
    split: {method: given, validation: 0.07}  # validation speakers come from the training set
    models:
      ctc:
        model: conv_ctc
        units: word
        stride: 8
        width: 192
        kernel: 3
        dropout: 0.2
        train: {epochs: 150, lr: 0.003, weight_decay: 0.2, workers: 1}
      # The same weights, decoded in other ways.
      beam: {reuse: ctc, decoder: {n_best: 3}}
      trigram: {reuse: ctc, decoder: {order: 3}}
      # The published size, for a GPU. It reads `audio: {kind: spectrogram}`.
      # deep_speech2:
      #   width: 1024
      #   layers: 5
      #   train: {epochs: 70, batch_size: 64, lr: 0.00015, clip: 400, workers: 1}
