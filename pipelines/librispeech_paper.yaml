# Deep Speech 2 at its published size, on LibriSpeech, for a GPU. See docs/speech.md.
# To spread it over several, add `workers: 4` under `train`.
datasets:
  librispeech_paper:
    corpus: librispeech
    path: /data/LibriSpeech
    features:
      audio: {kind: spectrogram}

experiments:
  librispeech_paper:
    dataset: librispeech_paper
    task: speech
    models:
      deep_speech2:
        width: 1024
        layers: 5
        train: {epochs: 70, batch_size: 64, lr: 0.00015, clip: 400}
      with_lm: {reuse: deep_speech2, decoder: {order: 5, beam: 500}}
