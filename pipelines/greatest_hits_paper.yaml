# Visually Indicated Sounds at about its published size, on all of Greatest Hits, for a GPU.
# See docs/audiovisual.md.
datasets:
  greatest_hits_paper:
    corpus: greatest_hits
    path: /data/greatest-hits
    features:
      audio: {kind: cochleagram}
      video: {kind: frames, size: 224, crop: [0, 0, 1, 1]}

experiments:
  greatest_hits_paper:
    dataset: greatest_hits_paper
    task: sound_from_video
    split: {test: 0.25, validation: 0}  # by video; the corpus's own lists, where it has them
    models:
      visually_indicated_sounds:
        vision: {backbone: resnet18.a1_in1k}  # in place of the paper's AlexNet
        width: 256
        layers: 2
        seconds: 2
        epsilon: 0.0016
        train: {epochs: 20, batch_size: 8, lr: 0.001, backbone_lr: 0.0001}
