# Talking faces in a folder for each speaker, such as VoxCeleb2. See docs/audiovisual.md.
# The model draws an average face for a voice. It identifies nobody, and inherits its corpus's biases.
datasets:
  speech2face:
    corpus: voxceleb
    path: /data/voxceleb2
    features:
      audio: {kind: waveform, sample_rate: 8000}
      video: {kind: frames, size: 48, fps: 1}
  # paper:
  #   corpus: voxceleb
  #   path: /data/voxceleb2
  #   features:
  #     audio: {kind: waveform, sample_rate: 16000}
  #     video: {kind: frames, size: 224, fps: 0.25}

experiments:
  speech2face:
    dataset: speech2face
    task: face_from_voice
    models:
      face_network: {train: {epochs: 20, batch_size: 32, lr: 0.005}}
      speech2face: {train: {epochs: 10, lr: 0.002}}
  # The published settings, for a GPU. An ImageNet backbone stands in for VGG-Face.
  # paper:
  #   dataset: paper
  #   task: face_from_voice
  #   models:
  #     face_network:
  #       vision: {backbone: resnet50.a1_in1k}
  #       decoder_width: 1000
  #       decoder_channels: 32
  #       train: {epochs: 5, batch_size: 64, lr: 0.001, backbone_lr: 0.0001}
  #     speech2face:
  #       width: 64
  #       hidden: 4096
  #       seconds: 6
  #       loss_weights: [1, 0.025, 200]
  #       train:
  #         epochs: 3
  #         batch_size: 8
  #         lr: 0.001
  #         betas: [0.5, 0.999]
  #         epsilon: 0.0001
  #         weight_decay: 0
  #         warmup: 0
  #         schedule: steps
  #         decay: 0.95
  #         decay_every: 0.0157  # 10,000 of the paper's steps
