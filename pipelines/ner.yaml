# Named entities with BIO tags, such as WNUT-17 or CoNLL-2003. See docs/classification.md.
datasets:
  ner:
    corpus: conll
    path: /data/wnut17
    features:
      text: {kind: one_hot, context: 2, spelling: true}

experiments:
  ner:
    dataset: ner
    task: classify
    models:
      linear: {min_count: 2, search: {l2: [0.0000001, 0.000001, 0.00001]}}
