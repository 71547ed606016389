# VQA v2 at the papers' sizes, for a GPU. It trains on train2014 and scores val2014. See docs/vqa.md.
datasets:
  vqa2:
    corpus: vqa2
    path: /data/vqa2
    features:
      image: {kind: objects, name: facebook/detr-resnet-50, objects: 36}
      # Or the papers' own Faster R-CNN features, as an .npz file for each image:
      # regions: {}
      # Or a grid, for all but bottom_up_top_down:
      # image: {kind: grid, name: resnet152.tv_in1k, size: 448, map_stride: 32}

experiments:
  vqa2:
    dataset: vqa2
    task: vqa
    split: {method: given, validation: 0.02}
    models:
      question_only: {width: 1024, train: &usual {epochs: 20, batch_size: 256, lr: 0.0007}}
      cnn_lstm: {width: 1024, dropout: 0.5, train: *usual}
      stacked_attention: {width: 512, hops: 2, answers: 1000, dropout: 0.5, train: *usual}
      coattention: &coattention
        model: coattention
        width: 512
        answers: 1000
        dropout: 0.5
        train: {epochs: 30, batch_size: 300, lr: 0.0004}
      coattention_alternating: {<<: *coattention, attention: alternating}
      bottom_up_top_down: {width: 1024, answers: 3129, dropout: 0.5, train: *usual}
      ban: {width: 1280, glimpses: 8, answers: 3129, dropout: 0.5, train: *usual}
      mfb: {width: 1024, factors: 5, outputs: 1000, glimpses: 2, dropout: 0.1, train: *usual}
      mfh: {width: 1024, factors: 5, outputs: 1000, blocks: 2, dropout: 0.1, train: *usual}
