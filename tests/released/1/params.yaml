generate:
  shapes: {painters: 4, pictures: 6}
  speech: {speakers: 4, utterances: 3, words: 1}
datasets:
  shapes:
    corpus: manifest
    path: data/generated/shapes/manifest.csv
    features: {image: {size: 4}, text: {}}
  speech: {corpus: sphinx, path: data/generated/speech, features: {audio: {mels: 8}}}
experiments:
  shapes:
    dataset: shapes
    task: classify
    models:
      knn: {}
      linear: {}
      coordinated: {width: 4, hidden: 4, train: {epochs: 3}}
  speech:
    dataset: speech
    task: speech
    models:
      conv_ctc: {width: 8, blocks: 1, channels: 2, stride: 2, kernel: 3, train: {epochs: 2, lr: 0.0001}}
      deep_speech2: {width: 4, layers: 1, channels: 1, train: {epochs: 2, lr: 0.0001}}
