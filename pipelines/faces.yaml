# Generated talking faces, drawn from their voices. See docs/audiovisual.md.
generate:
  faces: {kind: faces, speakers: 1000}

datasets:
  faces:
    corpus: voxceleb
    path: data/generated/faces
    features:
      audio: {kind: waveform, sample_rate: 8000}
      video: {kind: frames, size: 48, fps: 2}

experiments:
  faces:
    dataset: faces
    task: face_from_voice
    split: {validation: 0}
    models:
      face_network: {train: {epochs: 20, batch_size: 32, lr: 0.005}}
      speech2face: {train: {epochs: 8, lr: 0.002}}
