# Every model of the task vqa, on generated scenes. See docs/vqa.md and docs/reasoning.md.
generate:
  scenes: {kind: clevr, scenes: 10000, objects: [2, 5], hops: 1}

datasets:
  scenes:
    corpus: clevr
    path: data/generated/scenes
    features:
      image: {kind: picture, size: [96, 64]}

experiments:
  scenes:
    dataset: scenes
    task: vqa
    split: {method: given, validation: 0}
    models:
      detector: &detector {model: detector, width: 32, train: {epochs: 4, batch_size: 16, lr: 0.01}}
      positions: &positions {<<: *detector, attributes: false, width: 16}
      # On pixels, and from no annotation of the image.
      iep: {curriculum: 2, parser_width: 32, train: {epochs: 10, batch_size: 128, lr: 0.0015}}
      n2nmn: {parser_width: 32, cloning: 8, train: {epochs: 10, batch_size: 128, lr: 0.003}}
      stacked_attention_pixels:
        model: stacked_attention
        width: 64
        curriculum: 6
        train: {epochs: 30, batch_size: 128, lr: 0.003}
      nmn: {curriculum: 2, train: {epochs: 10, batch_size: 128, lr: 0.006}}
      # On detected objects.
      ns_cl:
        detector: positions
        samples: 4
        curriculum: 1
        channels: 32
        train: {epochs: 3, batch_size: 64, lr: 0.004}
      coattention: &attention
        detector: detector
        width: 64
        curriculum: 3
        train: {epochs: 12, batch_size: 128, lr: 0.003}
      coattention_alternating: {<<: *attention, model: coattention, attention: alternating}
      coattention_flat: {<<: *attention, model: coattention, hierarchical: false}
      mfh: *attention
      mfb: *attention
      ban: *attention
      stacked_attention: *attention
      bottom_up_top_down: *attention
      cnn_lstm: *attention
      ns_cl_with_programs: &ns_cl
        model: ns_cl
        detector: positions
        programs: null
        curriculum: 1
        channels: 32
        train: {epochs: 2, batch_size: 64, lr: 0.005}
      ns_vqa: &ns_vqa {detector: detector, train: {epochs: 1, batch_size: 64, lr: 0.005}}
      question_only: {width: 64, train: {epochs: 6, batch_size: 128}}

  larger:
    dataset: scenes
    task: vqa
    split: {method: larger, objects: 3, steps: 8, validation: 0}
    models:
      detector: *detector
      positions: *positions
      stacked_attention: *attention
      ns_cl_with_programs: *ns_cl
      ns_vqa: *ns_vqa
