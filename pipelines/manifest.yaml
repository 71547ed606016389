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
      # With under some hours of speech, a pretrained model does far better. These need
      # `audio: {kind: waveform}` above. See docs/pretrained-speech.md.
      # whisper: {name: openai/whisper-small, tune: true}
      # wav2vec2: {tune: true}
