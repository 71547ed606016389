# MUSIC, in the layout of The Sound of Pixels. For video files, use `corpus: videos`.
# See docs/audiovisual.md.
datasets:
  music:
    corpus: music
    path: /data/MUSIC
    features:
      audio: {kind: waveform, sample_rate: 11025, max_seconds: 1800}
      video: {kind: frames, size: 64, fps: 1, max_seconds: 1800}
  # paper:
  #   corpus: music
  #   path: /data/MUSIC
  #   features:
  #     audio: {kind: waveform, sample_rate: 11025, max_seconds: 1800}
  #     video: {kind: frames, size: 224, fps: 1, max_seconds: 1800}

experiments:
  music:
    dataset: music
    task: separation
    models:
      sound_of_pixels: {train: {epochs: 10, batch_size: 8}}
  # The published settings, for a GPU.
  # paper:
  #   dataset: paper
  #   task: separation
  #   models:
  #     sound_of_pixels:
  #       vision: {backbone: resnet18.a1_in1k}
  #       frames: 3
  #       steps: 256
  #       width: 64
  #       levels: 7
  #       components: 32
  #       mask: binary
  #       solos: 0
  #       colouring: 0
  #       train:
  #         epochs: 100
  #         batch_size: 80
  #         optimizer: sgd
  #         lr: 0.001
  #         backbone_lr: 0.0001
  #         weight_decay: 0.0001
  #         warmup: 0
  #         schedule: steps
