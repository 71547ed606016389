# Greatest Hits, whole or in part: the sound of a drumstick, from silent video.
# See docs/audiovisual.md.
datasets:
  greatest_hits:
    corpus: greatest_hits
    path: /data/greatest-hits
    features:
      audio: {kind: cochleagram}
      video: {kind: frames, size: 64, crop: [0, 0, 1, 1]}

experiments:
  greatest_hits:
    dataset: greatest_hits
    task: sound_from_video
    split: {test: 0.33, validation: 0}  # by video; the corpus's own lists, where it has them
    models:
      # On a GPU, raise `size` to 224 and add `vision: {backbone: resnet18.a1_in1k}`.
      visually_indicated_sounds:
        epsilon: 3  # with a few videos, a more robust loss settles for silence
        seconds: 1
        width: 64
        train: {epochs: 80, batch_size: 8, lr: 0.004}
