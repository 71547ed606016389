# MUSIC, in the layout of The Sound of Pixels. For video files, use `corpus: videos`.
# See docs/audiovisual.md.
datasets:
  music:
    corpus: music
    path: /data/MUSIC
    features:
      audio: {kind: waveform, sample_rate: 11025, max_seconds: 1800}
      video: {kind: frames, size: 64, fps: 1, max_seconds: 1800}

experiments:
  music:
    dataset: music
    task: separation
    models:
      sound_of_pixels: {train: {epochs: 10, batch_size: 8}}
