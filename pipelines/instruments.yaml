# Generated instruments, separated by their look. See docs/audiovisual.md.
generate:
  instruments:
    kind: instruments
    videos: 50
    duets: 50
    # notes: /data/notes  # recordings to play, in place of synthetic timbres

datasets:
  instruments:
    corpus: music
    path: data/generated/instruments
    features:
      audio: {kind: waveform}
      video: {kind: frames, size: 64, fps: 2}

experiments:
  instruments:
    dataset: instruments
    task: separation
    split: {validation: 0}
    models:
      sound_of_pixels: {train: {epochs: 16, batch_size: 8}}
