# Your own speech, listed in a table. See docs/tables.md.
datasets:
  manifest:
    corpus: manifest
    path: /data/manifest.csv
    # columns: {audio: file_name, text: words, group: talker}
    features:
      audio: {kind: log_mel, mels: 40}

experiments:
  manifest:
    dataset: manifest
    task: speech
    models:
      ctc:
        model: conv_ctc
        units: char
        train: {epochs: 30}
