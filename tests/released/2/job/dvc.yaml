# The pipeline expands over params.yaml. Edit that file, not this one.
vars:
  - generate: {}
    datasets: {}
    experiments: {}

stages:
  fingerprint:
    cmd: mmflow fingerprint
    always_changed: true
    outs:
      - .mmflow/fingerprints:
          cache: false

  generate:
    foreach: ${generate}
    do:
      cmd: mmflow generate ${key}
      deps:
        - .mmflow/fingerprints/generate-${key}
      params:
        - generate.${key}
      outs:
        - data/generated/${key}
        - data/digests/.generated/${key}

  prepare:
    foreach: ${datasets}
    do:
      cmd: mmflow prepare ${key}
      deps:
        - .mmflow/fingerprints/prepare-${key}
        - data/digests/.generated
      params:
        - datasets.${key}
      outs:
        - data/shards/${key}

  train:
    foreach: ${experiments}
    do:
      cmd: mmflow train ${key}
      deps:
        - .mmflow/fingerprints/train-${key}
        - data/shards/${item.dataset}
      params:
        - experiments.${key}
      outs:
        - results/${key}
        - data/digests/${key}
      metrics:
        - metrics/${key}.json:
            cache: false
      plots:
        - plots/${key}/figures
        - plots/${key}/scores.csv:
            template: bar_horizontal
            x: score
            y: model
            title: ${key}

  report:
    cmd: mmflow report
    deps:
      - .mmflow/fingerprints/report
      - data/digests
    outs:
      - results/report.html
