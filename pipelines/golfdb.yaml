# GolfDB: golf swings with eight events each. See docs/alignment.md.
datasets:
  golfdb:
    corpus: golfdb
    path: /data/golfdb
    features:
      video:
        kind: frame_backbone
        name: resnet18.a1_in1k
        size: 160
        map_stride: 16
        crop: [0.15, 0.15, 0.85, 0.85]  # the player, without the bars that pad the clips

experiments:
  golfdb:
    dataset: golfdb
    task: alignment
    split: {method: holdout, test: 0.25, validation: 0}  # by player
    models:
      # On all 1,400 clips, 15 epochs are as many steps.
      tcc: {variance_weight: 0.01, train: {epochs: 300}}
      soft_dtw: {}
