# One set of the UCR time series archive. See docs/classification.md.
datasets:
  ucr:
    corpus: ucr
    path: /data/UCRArchive_2018
    name: GunPoint  # another: dvc exp run -S datasets.ucr.name=Trace

experiments:
  ucr:
    dataset: ucr
    task: classify
    split: {method: given, inner_folds: 5}
    models:
      euclidean: {model: knn, k: 1, distance: l2}  # the archive's own baseline
      dtw: {model: knn, k: 1, distance: dtw}  # and its other one; `band: 5` adds a window
      linear: {search: {l2: [0.001, 0.01, 0.1, 1]}}
