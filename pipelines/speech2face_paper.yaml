# Speech2Face with its published settings, on VoxCeleb2, for a GPU. See docs/audiovisual.md.
# The model draws an average face for a voice. It identifies nobody, and inherits its corpus's biases.
datasets:
  speech2face_paper:
    corpus: voxceleb
    path: /data/voxceleb2
    features:
      audio: {kind: waveform, sample_rate: 16000}
      video: {kind: frames, size: 224, fps: 0.25}

experiments:
  speech2face_paper:
    dataset: speech2face_paper
    task: face_from_voice
    split: {validation: 0.005}
    models:
      face_network:
        # A frozen general model stands in for VGG-Face. Name a face model here if you have one.
        vision: {encoder: {kind: huggingface, name: facebook/dinov2-small}, tune: false}
        decoder_width: 1000
        decoder_channels: 32
        train: {epochs: 5, batch_size: 64, lr: 0.001}
      speech2face:
        width: 64
        hidden: 4096
        seconds: 6
        loss_weights: [1, 0.025, 200]
        train:
          epochs: 3
          batch_size: 8
          lr: 0.001
          betas: [0.5, 0.999]
          epsilon: 0.0001
          weight_decay: 0
          warmup: 0
          schedule: steps
          decay: 0.95
          decay_every: 0.0157  # 10,000 of the paper's steps
