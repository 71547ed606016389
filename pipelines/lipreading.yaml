# GRID: reading lips, alone and together with noisy sound. See docs/speech.md.
datasets:
  lipreading:
    corpus: grid
    path: /data/grid
    features:
      audio: {kind: waveform}
      video: {kind: frames, size: 32, crop: [0.35, 0.62, 0.61, 0.88]}  # the mouth of speaker s1

experiments:
  lipreading:
    dataset: lipreading
    task: speech
    # With several speakers, take `grouped` out to test on unseen ones, and widen `crop`.
    split: {method: holdout, test: 0.2, validation: 0.05, grouped: false}
    test_noise: {kind: babble, snr: [10, 0, -5]}
    models:
      video:
        model: encoder_ctc
        modalities: [video]
        units: word
        encoder: &recurrent {kind: lstm, width: 192}
        train: {epochs: 40}
      audiovisual: &with_sound
        model: encoder_ctc
        modalities: [audio, video]
        units: word
        front_end: {mels: 40}
        encoders:
          audio: {kind: cnn, stride: 4, layers: 1, width: 96}
        encoder: *recurrent
        augment:
          noise: {kind: babble, snr: [-5, 20], probability: 0.75}
        train: {epochs: 30}
      audio:
        <<: *with_sound
        modalities: [audio]
