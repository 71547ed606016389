# Your own recordings of an action, as ACTION/clip.mp4. See docs/alignment.md.
datasets:
  videos:
    corpus: folders
    path: /data/videos
    features:
      video: {kind: frame_backbone, size: 160, map_stride: 16, fps: 30}

experiments:
  videos:
    dataset: videos
    task: alignment
    models:
      tcc: {variance_weight: 0.01}
