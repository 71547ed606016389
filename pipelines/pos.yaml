# Parts of speech, from a Universal Dependencies treebank. See docs/classification.md.
datasets:
  pos:
    corpus: conllu
    path: /data/UD_English-EWT
    tag: upos
    features:
      text: {kind: one_hot, context: 1, spelling: true}

experiments:
  pos:
    dataset: pos
    task: classify
    models:
      knn: {search: {k: [1, 5, 15]}}
      linear: {search: {l2: [0.000003, 0.00001, 0.00003, 0.0001]}}
