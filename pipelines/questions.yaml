# Your own table with the columns image, question and answer. See docs/vqa.md.
datasets:
  questions:
    corpus: manifest
    path: /data/questions.csv
    features:
      image: {kind: grid, name: resnet18.a1_in1k, size: 224, map_stride: 32}

experiments:
  questions:
    dataset: questions
    task: vqa
    models:
      question_only: {train: {epochs: 20}}
      stacked_attention: {dropout: 0.3, train: {epochs: 20}}
      mfb: {dropout: 0.1, train: {epochs: 20}}
