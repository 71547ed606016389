# Penn Action with the settings of Dwibedi et al. (2019), for a GPU. See docs/alignment.md.
datasets:
  penn_action:
    corpus: penn_action
    path: /data/Penn_Action
    features:
      video: {kind: frames, size: 224}  # about 25 GB

experiments:
  penn_action:
    dataset: penn_action
    task: alignment
    protocol: official
    split: {method: given, validation: 0}
    models:
      tcc:
        backbone: resnet50.a1_in1k
        map_stride: 16
        tune: batch_norm
        context: [-15, 0]
        frames: 20
        channels: 256
        width: 256
        pool: 1
        size: 128
        centre: false
        crop: 0
        speed: 0
        loss: regression
        temperature: 0.1
        variance_weight: 0.001
        # About 150,000 steps. One model learns all actions; the paper has one for each.
        train: {epochs: 260, batch_size: 2, lr: 0.0001, warmup: 0, schedule: constant, weight_decay: 0}
