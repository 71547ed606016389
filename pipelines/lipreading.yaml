# GRID: reading lips, alone and together with noisy sound. See docs/speech.md.
datasets:
  lipreading:
    corpus: grid
    path: /data/grid
    features:
      audio: {kind: waveform}
      video: {kind: frames, size: 32, crop: [0.36, 0.64, 0.54, 0.87]}  # the mouth of speaker s1

experiments:
  lipreading:
    dataset: lipreading
    task: speech
    # With several speakers, take `grouped` out to test on unseen ones, and widen `crop`.
    split: {method: holdout, test: 0.2, validation: 0.05, grouped: false}
    test_noise: {kind: babble, snr: [10, 0, -5]}
    models:
      audiovisual: &both
        model: encoder_ctc
        modalities: [audio, video]
        units: word
        front_end: {mels: 40}
        encoders:  # each gives 12.5 steps a second
          audio: &ears {kind: conv, stride: 8, width: 128, blocks: 1, kernel: 3, channels: 8}
          video: &eyes {kind: cnn3d, stride: 2}
        # With a short kernel, `audio` learns to say the last word in the silence, as a guess.
        encoder: {kind: conv, stride: 1, width: 128, blocks: 2, kernel: 13}
        augment:
          noise: {kind: babble, snr: [-5, 20]}
          # Beside that noise, these would slow learning down a lot.
          speed: 0
          warp: 0
          frequency_masks: 0
          time_masks: 0
        prior_epochs: 15
        train: {epochs: 50, batch_size: 8, weight_decay: 0.1}
      audio:
        <<: *both
        modalities: [audio]
        encoders: {audio: *ears}
      video:
        <<: *both
        modalities: [video]
        encoders: {video: *eyes}
        encoder: {kind: conv, stride: 1, width: 128, blocks: 2, kernel: 5}
