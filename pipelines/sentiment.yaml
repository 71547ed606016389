# Sentences labelled positive or negative, as `text<TAB>label`. See docs/classification.md.
datasets:
  sentiment:
    corpus: labelled_text
    path: /data/sentiment
    features:
      text: {kind: tf_idf, ngrams: 2}

experiments:
  sentiment:
    dataset: sentiment
    task: classify
    split: {method: kfold, folds: 5}
    models:
      knn: {search: {k: [1, 5, 15, 45]}}
      logistic: {model: linear, loss: logistic, search: {l2: [0.000001, 0.00001, 0.0001, 0.001]}}
      svm: {model: linear, loss: hinge, search: {l2: [0.0001, 0.001, 0.01]}}
