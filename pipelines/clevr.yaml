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
  # clevr_grid:
  #   corpus: clevr
  #   path: /data/CLEVR_v1.0
  #   features:
  #     image: {kind: grid, name: resnet101.tv_in1k, size: 224, map_stride: 16}  # 1024 x 14 x 14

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
        train: {epochs: 15, batch_size: 64, lr: 0.005}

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

  # The papers' sizes, for the whole corpus on a GPU.
  # clevr_full:
  #   dataset: clevr_grid
  #   task: vqa
  #   split: {method: given, validation: 0.02}
  #   models:
  #     question_only: {width: 512, train: &long {epochs: 30, batch_size: 64, lr: 0.0005}}
  #     cnn_lstm: {width: 512, train: *long}
  #     stacked_attention: {width: 512, hops: 2, train: *long}
  #     coattention: {width: 512, dropout: 0.5, train: {epochs: 30, batch_size: 300, lr: 0.0004}}
  #     ban: {width: 1280, glimpses: 8, train: *long}
  #     mfb: {width: 1024, factors: 5, outputs: 1000, dropout: 0.1, train: *long}
  #     mfh: {width: 1024, factors: 5, outputs: 1000, dropout: 0.1, blocks: 2, train: *long}
  #     nmn: {width: 512, train: *long}
  #     n2nmn: {width: 512, parser_width: 512, cloning: 20, entropy: 0.005, train: *long}
  #     iep:
  #       width: 128
  #       hidden: 512
  #       parser_width: 256
  #       programs: 18000
  #       cloning: 2
  #       train: {epochs: 30, batch_size: 64, lr: 0.0001}
