# Flickr8k: finding a photograph by its caption, and a caption by its photograph. See
# docs/retrieval.md.
datasets:
  flickr8k:
    corpus: flickr8k
    path: /data/flickr8k
    features:
      image: {kind: pretrained, name: google/siglip-base-patch16-224, size: 160}
      text: {kind: pretrained, name: sentence-transformers/all-MiniLM-L6-v2}

experiments:
  flickr8k:
    dataset: flickr8k
    task: retrieve
    models:
      coordinated: {}
      zero_shot: {}
