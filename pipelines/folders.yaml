# Your own files, in a folder for each class. See docs/classification.md.
datasets:
  folders:
    corpus: folders
    path: /data/classes
    features:
      image: {kind: pixels, size: 32}
      # In its place, one of:
      # image: {kind: backbone, name: resnet18.a1_in1k}
      # audio: {kind: log_mel, mels: 40}
      # video: {kind: backbone, frames: 4}

experiments:
  folders:
    dataset: folders
    task: classify
    models:
      knn: {search: {k: [1, 3, 9]}}
      linear: {search: {l2: [0.001, 0.01, 0.1, 1]}}
