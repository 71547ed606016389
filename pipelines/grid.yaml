# GRID: talking faces. Aligns a sound track with a silent video. See docs/alignment.md.
datasets:
  grid:
    corpus: grid
    path: /data/grid
    features:
      audio: {kind: log_mel, mels: 40}
      video: {kind: frames, size: 32, crop: [0.35, 0.62, 0.61, 0.88]}  # the mouth of speaker s1

experiments:
  grid:
    dataset: grid
    task: sound_alignment
    # With several speakers, take `grouped` out to test on unseen ones, and widen `crop`.
    split: {method: holdout, test: 0.2, validation: 0, grouped: false}
    models:
      cross_modal_tcc: {train: {epochs: 50}}
