# CLEVR with the papers' sizes, for the whole corpus on a GPU. See docs/vqa.md and docs/reasoning.md.
datasets:
  clevr_paper:
    corpus: clevr
    path: /data/CLEVR_v1.0
    features:
      # The papers take these maps from a ResNet-101, such as resnet101.tv_in1k.
      image: {kind: grid, name: resnet50.a1_in1k, size: 224, map_stride: 16}  # 1024 x 14 x 14

experiments:
  clevr_paper:
    dataset: clevr_paper
    task: vqa
    split: {method: given, validation: 0.02}
    models:
      question_only: {width: 512, train: &long {epochs: 30, batch_size: 64, lr: 0.0005}}
      cnn_lstm: {width: 512, train: *long}
      stacked_attention: {width: 512, hops: 2, train: *long}
      coattention: {width: 512, dropout: 0.5, train: {epochs: 30, batch_size: 300, lr: 0.0004}}
      ban: {width: 1280, glimpses: 8, train: *long}
      mfb: {width: 1024, factors: 5, outputs: 1000, dropout: 0.1, train: *long}
      mfh: {width: 1024, factors: 5, outputs: 1000, dropout: 0.1, blocks: 2, train: *long}
      nmn: {width: 512, train: *long}
      n2nmn: {width: 512, parser_width: 512, cloning: 20, entropy: 0.005, train: *long}
      iep:
        width: 128
        hidden: 512
        parser_width: 256
        programs: 18000
        cloning: 2
        train: {epochs: 30, batch_size: 64, lr: 0.0001}
