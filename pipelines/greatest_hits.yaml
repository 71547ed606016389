# Greatest Hits, whole or in part: the sound of a drumstick, from silent video.
# See docs/audiovisual.md.
datasets:
  greatest_hits:
    corpus: greatest_hits
    path: /data/greatest-hits
    features:
      audio: {kind: cochleagram}
      video: {kind: frames, size: 112, crop: [0, 0, 1, 1]}

experiments:
  greatest_hits:
    dataset: greatest_hits
    task: sound_from_video
    # For a few videos. With the whole corpus, take this line out, or see greatest_hits_paper.
    split: {method: leave_group_out, validation: 0}
    models:
      visually_indicated_sounds:
        frozen: {backbone: resnet18.a1_in1k, colour: false}  # colour only tells few videos apart
        epsilon: 1  # with a few videos, a more robust loss settles for silence
        contrast: 0.25
        seconds: 1
        width: 16
        train: {epochs: 20, batch_size: 8, lr: 0.002}
