# The Sound of Pixels with the settings and the test of its authors' code, for a GPU.
# See docs/audiovisual.md.
datasets:
  music_paper:
    corpus: music
    path: /data/MUSIC
    features:
      audio: {kind: waveform, sample_rate: 11025, max_seconds: 1800}
      video: {kind: frames, size: 224, fps: 1, max_seconds: 1800}

experiments:
  music_paper:
    dataset: music_paper
    task: separation
    protocol: official
    models:
      sound_of_pixels:
        vision: {backbone: resnet18.a1_in1k}
        frames: 3
        steps: 256
        width: 64
        levels: 7
        components: 32
        mask: official
        solos: 0
        colouring: 0
        train:
          epochs: 100
          batch_size: 80
          optimizer: sgd
          lr: 0.001
          backbone_lr: 0.0001
          weight_decay: 0.0001
          warmup: 0
          schedule: steps
