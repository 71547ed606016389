# CIFAR-10: its own batches, or class folders. See docs/classification.md.
datasets:
  cifar10:
    corpus: cifar10
    path: /data/cifar-10-batches-py
    features:
      image: {kind: pixels, size: 32}
  # A pretrained backbone, which is downloaded on first use. Add an experiment on it, as below.
  # cifar10_resnet:
  #   corpus: cifar10
  #   path: /data/cifar-10-batches-py
  #   features:
  #     image: {kind: backbone, name: resnet18.a1_in1k}

experiments:
  cifar10:
    dataset: cifar10
    task: classify
    split: {method: given, inner_folds: 5}
    models:
      knn: {search: {k: [1, 3, 5, 8, 10, 12, 15, 20, 50, 100], distance: [l1, l2]}}
      softmax: {model: linear, loss: softmax, search: {l2: [0.03, 0.1, 0.3, 1, 3]}}
      svm: {model: linear, loss: hinge, search: {l2: [0.3, 1, 3, 10, 30]}}
