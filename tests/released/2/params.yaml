generate:
  scenes: {kind: clevr, scenes: 5, questions: 3, width: 48}
datasets:
  scenes:
    corpus: clevr
    path: data/generated/scenes
    features:
      image: {kind: picture, size: [24, 16]}
experiments:
  scenes:
    dataset: scenes
    task: vqa
    split: {method: given, validation: 0}
    models:
      detector: &detector {model: detector, width: 4, train: {epochs: 1}}
      positions: {<<: *detector, attributes: false}
      question_only: {width: 4, train: {epochs: 1}}
      cnn_lstm: &small {width: 2, channels: 2, train: {epochs: 1}}
      stacked_attention: *small
      coattention: *small
      bottom_up_top_down: {<<: *small, detector: detector}
      ban: *small
      mfh: {<<: *small, outputs: 2}
      nmn: {<<: *small, hidden: 2}
      n2nmn: {<<: *small, parser_width: 2, kernel: 3}
      iep: {<<: *small, parser_width: 2, hidden: 2}
      ns_vqa: {detector: detector, parser_width: 2, train: {epochs: 1}}
      ns_cl: {detector: positions, parser_width: 2, channels: 2, train: {epochs: 1}}
