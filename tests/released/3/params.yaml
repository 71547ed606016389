datasets:
  reviews:
    corpus: manifest
    path: reviews.csv
    columns: {target: price}
    features:
      text: {kind: tf_idf}
      title: {modality: text, kind: ends.py:Ends}
      numbers: {columns: [rooms, area]}
      trace: {modality: array}
  prices:
    corpus: manifest
    path: reviews.csv
    columns: {target: price}
    features:
      numbers: {columns: [rooms, area]}
experiments:
  reviews:
    dataset: reviews
    task: classify
    slices: [shop]
    models:
      linear: {search: {l2: [0.01, 1]}}
      mine: {model: mine.py:Longest}
      mlp: {width: 4, encoders: {trace: steps.py:Steps}, train: {epochs: 2}}
  prices:
    dataset: prices
    task: my_task.py:Estimate
    models:
      line: {train: {epochs: 2}}
