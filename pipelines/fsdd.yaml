# The Free Spoken Digit Dataset, tested on one unseen speaker at a time. See docs/classification.md.
datasets:
  fsdd:
    corpus: fsdd
    path: /data/free-spoken-digit-dataset
    features:
      audio: {kind: mfcc, sample_rate: 8000, window_ms: 25, mels: 24}

experiments:
  fsdd:
    dataset: fsdd
    task: classify
    split: {method: leave_group_out, inner_folds: 5}
    models:
      knn:
        standardize: true
        search: {k: [1, 5, 15, 50], distance: [l1, l2], slices: [4, 8, 16]}
      linear:
        search: {l2: [0.01, 0.1, 1, 10], slices: [4, 8, 16]}
