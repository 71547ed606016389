# Talking faces in a folder for each speaker, such as VoxCeleb2. See docs/audiovisual.md.
# The model draws an average face for a voice. It identifies nobody, and inherits its corpus's biases.
datasets:
  speech2face:
    corpus: voxceleb
    path: /data/voxceleb2
    features:
      audio: {kind: waveform, sample_rate: 8000}
      video: {kind: frames, size: 48, fps: 1}

experiments:
  speech2face:
    dataset: speech2face
    task: face_from_voice
    models:
      face_network: {train: {epochs: 20, batch_size: 32, lr: 0.005}}
      speech2face: {train: {epochs: 10, lr: 0.002}}
