# VQA-RAD: questions about radiology images, with frozen pretrained encoders. See docs/vqa.md.
datasets:
  vqa_rad:
    corpus: vqa_rad
    path: /data/vqa-rad
    features:
      image: {kind: grid, name: vit_small_patch14_dinov2.lvd142m, size: 224, map_stride: 14, cells: 4}

experiments:
  # The published split. Its test images are all trained on, with other questions.
  vqa_rad:
    dataset: vqa_rad
    task: vqa
    split: {method: given, validation: 0}
    models:
      ban:
        text_encoder: &words {kind: huggingface, name: sentence-transformers/all-MiniLM-L6-v2}
        loss: softmax  # a sigmoid for each answer takes many more epochs to learn the rare ones
        dropout: 0.2
        width: 192
        train: {epochs: 20, batch_size: 32, lr: 0.0007}
      coattention:
        text_encoder: *words
        dropout: 0.1
        width: 96
        train: {epochs: 16, batch_size: 32, lr: 0.0008}
      mfh: &attention
        text_encoder: *words
        loss: softmax
        dropout: 0.2
        train: &brief {epochs: 12, batch_size: 64, lr: 0.002}
      mfb: *attention
      stacked_attention: *attention
      top_down: *attention
      question_only: &blind {text_encoder: *words, dropout: 0.2, train: *brief}

  # New images, as a model would meet them in use.
  vqa_rad_by_image:
    dataset: vqa_rad
    task: vqa
    split: {method: holdout, validation: 0}
    models:
      ban: *attention
      question_only: *blind
