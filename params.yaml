# The demo, on generated data. Every key is listed in docs/configuration.md.
generate:
  action:
    kind: action
    actors: 12
  instruments:
    kind: instruments
    videos: 40
    seconds: 3
  scenes:
    kind: clevr
    scenes: 3000
    objects: [2, 4]
  shapes:
    kind: shapes
    painters: 20
  speech:
    kind: speech
    speakers: 12
    utterances: 30

datasets:
  action:
    corpus: manifest
    path: data/generated/action/manifest.csv
    features:
      video: {kind: frames, size: 32}
  instruments:
    corpus: music
    path: data/generated/instruments
    features:
      audio: {kind: waveform}
      video: {kind: frames, size: 64, fps: 2}
  scenes:
    corpus: clevr
    path: data/generated/scenes
    features:
      image: {kind: picture, size: [96, 64]}
  shapes:
    corpus: manifest
    path: data/generated/shapes/manifest.csv
    features:
      image: {kind: pixels, size: 16}
      text: {kind: tf_idf}
  speech:
    corpus: sphinx
    path: data/generated/speech
    features:
      audio: {kind: log_mel, mels: 40}

experiments:
  action:
    dataset: action
    task: alignment
    split: {test: 0.3, validation: 0}
    models:
      tcc: {channels: 16, width: 32, size: 32, context: [-2, 0, 2], train: {epochs: 20, lr: 0.003}}
  instruments:
    dataset: instruments
    task: separation
    split: {validation: 0}
    models:
      sound_of_pixels: {steps: 32, levels: 5, colouring: 0, train: {epochs: 20, batch_size: 8}}
  scenes:
    dataset: scenes
    task: vqa
    split: {method: given, validation: 0}
    models:
      detector: {width: 24, train: {epochs: 3, lr: 0.01}}
      question_only: {width: 32, train: {epochs: 2}}
      bottom_up_top_down:
        detector: detector
        width: 64
        curriculum: 4
        train: {epochs: 10, batch_size: 64, lr: 0.003}
      ns_vqa: {detector: detector, parser_width: 32, train: {epochs: 1, batch_size: 64, lr: 0.01}}
  shapes:
    dataset: shapes
    task: classify
    split: {method: kfold, folds: 4}
    models:
      knn: {modalities: [image], search: {k: [1, 3, 9], distance: [l1, l2]}}
      linear: {modalities: [image], search: {l2: [0.001, 0.01, 0.1]}}
      caption: {model: linear, modalities: [text], l2: 0.001}
      fusion: {model: stacking, members: [linear, caption]}
      linear_both: {model: linear, l2: 0.001}
      coordinated: {constraint: ranking, train: {epochs: 20}}
  speech:
    dataset: speech
    task: speech
    models:
      ctc:
        model: conv_ctc
        units: char
        width: 96
        blocks: 3
        stride: 4
        train: {epochs: 25, lr: 0.003, workers: 1}  # with `workers` set, through Ray Train
