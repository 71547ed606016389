datasets:
  reviews:
    corpus: manifest
    path: reviews.csv
    features:
      text: {kind: tf_idf}
experiments:
  reviews:
    dataset: reviews
    task: classify
    models:
      linear: {}
      mine: {model: mine.py:Longest}
