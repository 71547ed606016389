generate:
  decoders: {kind: speech, speakers: 4, utterances: 3, words: 1}
  face_from_voice: {kind: faces, speakers: 10, clips: 1, seconds: 0.5}
  separation: {kind: instruments, videos: 2, seconds: 1, duets: 0}
  sound_from_video: {kind: impacts, videos: 4, seconds: 2}
datasets:
  decoders: {corpus: sphinx, path: data/generated/decoders, features: {audio: {mels: 8}}}
  face_from_voice:
    corpus: voxceleb
    path: data/generated/face_from_voice
    features: {audio: {kind: waveform, sample_rate: 1000}, video: {kind: frames, size: 8, fps: 2}}
  separation:
    corpus: music
    path: data/generated/separation
    features: {audio: {kind: waveform, sample_rate: 1500}, video: {kind: frames, size: 8, fps: 1}}
  sound_from_video:
    corpus: greatest_hits
    path: data/generated/sound_from_video
    features:
      audio: {kind: cochleagram, sample_rate: 1000, bands: 6, rate: 30}
      video: {kind: frames, size: 8, fps: 10}
experiments:
  decoders:
    dataset: decoders
    task: speech
    split: {validation: 0.3}
    models:
      framewise:
        lexicon: data/generated/decoders/etc/demo.dic
        encoder: &encoder {kind: pyramid, width: 6, halvings: 1}
        train: &train {epochs: 10, lr: 0.02}
      las: {encoder: *encoder, width: 6, location: true, train: *train}
      seq2seq: {encoder: *encoder, width: 6, train: *train}
  face_from_voice:
    dataset: face_from_voice
    task: face_from_voice
    split: {validation: 0}
    models:
      face_network:
        vision: &vision {channels: [4]}
        features: 4
        decoder_width: 4
        decoder_channels: 2
        train: *train
      speech2face: {width: 1, hidden: 4, train: *train}
  separation:
    dataset: separation
    task: separation
    split: {validation: 0}
    models:
      sound_of_pixels:
        vision: *vision
        spectra: {window: 62, hop: 16, rows: 16}
        width: 2
        levels: 2
        components: 2
        train: *train
  sound_from_video:
    dataset: sound_from_video
    task: sound_from_video
    split: {validation: 0}
    models:
      visually_indicated_sounds: {vision: *vision, width: 4, components: 3, train: *train}
