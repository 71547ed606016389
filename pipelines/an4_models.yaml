# Five kinds of sequence labeller on AN4, in one table. See docs/speech.md.
datasets:
  an4_models:
    corpus: sphinx
    path: /data/an4
    features:
      audio: {kind: log_mel, mels: 40}

experiments:
  an4_models:
    dataset: an4_models
    task: speech
    split: {method: given, validation: 0.07}
    models:
      ctc:
        model: conv_ctc
        units: word
        stride: 8
        width: 192
        kernel: 3
        dropout: 0.2
        train: {epochs: 150, lr: 0.003, weight_decay: 0.2}
      deep_speech2:
        units: word
        channels: 8
        width: 160
        layers: 2
        train: {epochs: 70, lr: 0.002}
      seq2seq: &decoder
        units: word
        encoder: {kind: conv, stride: 8, width: 160, blocks: 3, kernel: 3, channels: 16}
        width: 128
        dropout: 0.2
        ctc_weight: 0.5
        train: {epochs: 80, lr: 0.003, weight_decay: 0.1}
      las:
        <<: *decoder
        location: true
      phone_ctc:
        model: conv_ctc
        units: phone
        lexicon: /data/an4/etc/an4.dic
        stride: 4
        width: 128
        blocks: 3
        channels: 16
        kernel: 5
        train: {epochs: 70}
      # The classic three parts: an acoustic model of phones, a lexicon and a language model.
      phone_ctc_bigram:
        reuse: phone_ctc
        decoder:
          order: 2
          lexicon: /data/an4/etc/an4.dic
      framewise:
        aligner: phone_ctc
        lexicon: /data/an4/etc/an4.dic
        encoder: {kind: conv, stride: 4, width: 128, blocks: 2, kernel: 5, channels: 16}
        train: {epochs: 50}
