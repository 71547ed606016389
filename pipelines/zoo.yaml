# Every model under its own name, on generated data. wav2vec2 downloads its starting weights.
# For `zero_shot`, which is nothing but such weights, see flickr8k.yaml. Scores are in docs/results.md.
generate:
  action: {kind: action, actors: 16}
  faces: {kind: faces, speakers: 500, clips: 2}
  impacts: {kind: impacts, videos: 60}
  instruments: {kind: instruments, videos: 30, seconds: 3}
  scenes: {kind: clevr, scenes: 4000, objects: [2, 4]}
  shapes: {kind: shapes}
  speech: {kind: speech, speakers: 20}

datasets:
  action:
    corpus: manifest
    path: data/generated/action/manifest.csv
    features:
      audio: {kind: log_mel, mels: 24}
      video: {kind: frames, size: 32}
  faces:
    corpus: voxceleb
    path: data/generated/faces
    features:
      audio: {kind: waveform, sample_rate: 8000}
      video: {kind: frames, size: 48, fps: 2}
  impacts:
    corpus: greatest_hits
    path: data/generated/impacts
    features:
      audio: {kind: cochleagram}
      video: {kind: frames, size: 48}
  instruments:
    corpus: music
    path: data/generated/instruments
    features:
      audio: {kind: waveform}
      video: {kind: frames, size: 64, fps: 2}
  scenes:
    corpus: clevr
    path: data/generated/scenes
    features:
      image: {kind: picture, size: [96, 64]}
  shapes:
    corpus: manifest
    path: data/generated/shapes/manifest.csv
    features:
      image: {kind: pixels, size: 16}
      text: {kind: tf_idf}
  shapes_areas:
    corpus: manifest
    path: data/generated/shapes/manifest.csv
    columns: {target: area}
    features:
      image: {kind: pixels, size: 16}
      text: {kind: tf_idf}
  speech:
    corpus: sphinx
    path: data/generated/speech
    features:
      audio: {kind: log_mel, mels: 40}
  waveforms:
    corpus: sphinx
    path: data/generated/speech
    features:
      audio: {kind: waveform}

experiments:
  action:
    dataset: action
    task: alignment
    split: &actors {test: 0.3, validation: 0}
    models:
      tcc: &aligner {channels: 16, width: 32, size: 32, context: [-2, 0, 2], train: {epochs: 20, lr: 0.003}}
      soft_dtw: *aligner
  action_sound:
    dataset: action
    task: sound_alignment
    split: *actors
    models:
      cross_modal_tcc: *aligner
  faces:
    dataset: faces
    task: face_from_voice
    split: &whole {validation: 0}
    models:
      face_network: {train: {epochs: 20, batch_size: 32, lr: 0.005}}
      speech2face: {train: {epochs: 8, lr: 0.002}}
  impacts:
    dataset: impacts
    task: sound_from_video
    split: *whole
    models:
      visually_indicated_sounds: {train: {epochs: 20, batch_size: 8}}
  instruments:
    dataset: instruments
    task: separation
    split: *whole
    models:
      sound_of_pixels: {steps: 32, levels: 5, colouring: 0, train: {epochs: 24, batch_size: 8}}
  scenes:
    dataset: scenes
    task: vqa
    split: {method: given, validation: 0}
    models:
      detector: &detector {width: 24, train: {epochs: 3, lr: 0.01}}
      # ns_cl must not be told attributes, so its detector is another.
      positions: {<<: *detector, model: detector, attributes: false, width: 16}
      iep: {curriculum: 2, parser_width: 32, train: {epochs: 8, batch_size: 64, lr: 0.0015}}
      n2nmn: {parser_width: 32, cloning: 7, train: {epochs: 8, batch_size: 64, lr: 0.003}}
      nmn: {curriculum: 2, train: {epochs: 8, batch_size: 64, lr: 0.006}}
      coattention: &attention
        detector: detector
        width: 64
        curriculum: 4
        train: {epochs: 10, batch_size: 128, lr: 0.003}
      mfh: *attention
      mfb: *attention
      ban: *attention
      stacked_attention: *attention
      bottom_up_top_down: *attention
      top_down: {width: 32, curriculum: 2, train: {epochs: 6, batch_size: 128, lr: 0.003}}
      cnn_lstm: *attention
      ns_cl: {detector: positions, samples: 4, curriculum: 1, channels: 32, train: {epochs: 3, batch_size: 64, lr: 0.004}}
      ns_vqa: {detector: detector, parser_width: 32, train: {epochs: 1, batch_size: 64, lr: 0.01}}
      question_only: {width: 32, train: {epochs: 2}}
  shapes:
    dataset: shapes
    task: classify
    split: {method: kfold, folds: 4}
    models:
      knn: {search: {k: [1, 3, 9]}}
      linear: {search: {l2: [0.001, 0.01, 0.1]}}
      coordinated: {train: {epochs: 20}}
      mlp: {encoders: {image: {kind: cnn, width: 16}}, train: {epochs: 10}}
      fusion: {method: tensor, train: {epochs: 20}}
      stacking: {members: [linear, mlp]}
  shapes_areas:
    dataset: shapes_areas
    task: regress
    models:
      knn: {search: {k: [1, 3, 9]}}
      linear: {search: {l2: [0.01, 0.1, 1]}}
      mlp: {}
      fusion: {method: attention}
      stacking: {members: [linear, fusion]}
  shapes_captions:
    dataset: shapes
    task: retrieve
    models:
      coordinated: {hidden: 128, train: {epochs: 30, batch_size: 64}}
  speech:
    dataset: speech
    task: speech
    models:
      conv_ctc: {width: 96, blocks: 3, stride: 4, train: {epochs: 15}}
      deep_speech2: {channels: 8, width: 96, layers: 1, train: {epochs: 15}}
      encoder_ctc: {encoder: {kind: cnn, width: 96, stride: 4, layers: 3}, train: {epochs: 15}}
      seq2seq: &decoder
        units: word
        encoder: &encoder {kind: conv, stride: 4, width: 64, blocks: 2, channels: 16}
        width: 64
        ctc_weight: 0.5
        train: {epochs: 25}
      las: {<<: *decoder, location: true}
      framewise: {encoder: *encoder, lexicon: data/generated/speech/etc/demo.dic, train: {epochs: 15}}
  speech_phones:
    dataset: speech
    task: phones
    models:
      framewise: {encoder: *encoder, train: {epochs: 8}}
  speech_pretrained:
    dataset: waveforms
    task: speech
    models:
      wav2vec2: {tune: true, train: {epochs: 2, lr: 0.0001}}
      whisper: {name: openai/whisper-tiny, language: en, tune: true, train: {epochs: 2}}
