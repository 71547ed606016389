# CLEVR, at a size for a CPU and a few hundred images. See docs/vqa.md and docs/reasoning.md.
datasets:
  clevr:
    corpus: clevr
    path: /data/CLEVR_v1.0
    features:
      image: {kind: picture, size: [480, 320]}  # 46 GB for the whole corpus
  clevr_scenes:
    corpus: clevr
    path: /data/CLEVR_v1.0
    features: {}

experiments:
  # From pixels and text, on held-out images. With the whole corpus, use `method: given`.
  clevr:
    dataset: clevr
    task: vqa
    split: {method: holdout, validation: 0}
    models:
      question_only: {train: {epochs: 5}}
      detector:
        backbone: resnet18.a1_in1k
        width: 96
        average: true
        train: {epochs: 24, batch_size: 2, lr: 0.001}
      positions:
        model: detector
        attributes: false
        backbone: resnet18.a1_in1k
        width: 48
        train: {epochs: 6, batch_size: 2, lr: 0.001}
      bottom_up_top_down: {detector: detector, width: 64, curriculum: 5, train: {epochs: 30}}
      ns_vqa: {detector: detector, train: {epochs: 8, batch_size: 32, lr: 0.005}}
      ns_cl:
        detector: positions
        backbone: resnet18.a1_in1k
        dropout: 0.2
        curriculum: 4
        train: {epochs: 20, batch_size: 32, lr: 0.005}

  # The parser alone: the official validation questions, given their true scenes.
  clevr_scenes:
    dataset: clevr_scenes
    task: vqa
    split: {method: given, validation: 0}
    models:
      ns_vqa: {train: {epochs: 8, batch_size: 32, lr: 0.005}}
      ns_vqa_270: &few
        model: ns_vqa
        programs: 270
        parser_dropout: 0.1
        train: {epochs: 10, batch_size: 32, lr: 0.003}
      ns_vqa_90: {<<: *few, programs: 90}
