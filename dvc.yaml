# Arms are `models` x `variants` in params.yaml, so a new one needs no edit here.
# A command learns its arm from DVC_STAGE. docs/pipeline.md describes each stage.
vars:
  - data/watched/images.json:scan
  - data/watched/models.json:scan

stages:
  scan:
    foreach: ${scan} # empty unless params.yaml names your own images or model
    do:
      desc: Notice a change to your own images or model code.
      cmd: python src/stage.py scan
      always_changed: true
      outs:
        - data/watched/${key}.json: { cache: false, persist: true }

  fetch:
    desc: Decode and resize the images once, and pack them as arrays.
    cmd: python src/stage.py fetch
    params:
      - data
    deps:
      - data/watched/images.json
      - src/stage.py
      - src/tsallis_attention/__init__.py
      - src/tsallis_attention/images
      - src/tsallis_attention/models/__init__.py
      - src/tsallis_attention/models/architecture.py
      - src/tsallis_attention/training/__init__.py
      - src/tsallis_attention/training/packed.py
      - src/tsallis_attention/training/settings.py
      - src/tsallis_attention/pipeline/__init__.py
      - src/tsallis_attention/pipeline/harness
      - src/tsallis_attention/pipeline/launch
      - src/tsallis_attention/pipeline/params
      - src/tsallis_attention/pipeline/sources
      - src/tsallis_attention/pipeline/fetch
    outs:
      - data/packed

  optimize:
    desc: Search one arm's space with multivariate TPE.
    matrix: &arms
      model: ${models}
      variant: ${variants}
    cmd: python src/stage.py optimize
    params:
      - models.${item.model}
      - variants.${item.variant}
      - training
      - search
    deps:
      - data/packed
      - data/watched/models.json
      - src/stage.py
      - src/tsallis_attention/__init__.py
      - src/tsallis_attention/penalty
      - src/tsallis_attention/models
      - src/tsallis_attention/training
      - src/tsallis_attention/pipeline/__init__.py
      - src/tsallis_attention/pipeline/harness
      - src/tsallis_attention/pipeline/launch
      - src/tsallis_attention/pipeline/params
      - src/tsallis_attention/pipeline/runs
      - src/tsallis_attention/pipeline/own_models.py
      - src/tsallis_attention/pipeline/search.py
      - src/tsallis_attention/pipeline/study_file.py
      - src/tsallis_attention/pipeline/tables.py
      - src/tsallis_attention/pipeline/optimize.py
    outs:
      - data/optimize/${item.model}/${item.variant}

  settle:
    desc: Give each arm of one model its final settings, tuned or inherited.
    matrix:
      model: ${models}
    cmd: python src/stage.py settle
    params:
      - models.${item.model}
      - variants
    deps:
      - data/optimize/${item.model}
      - src/stage.py
      - src/tsallis_attention/__init__.py
      - src/tsallis_attention/models/__init__.py
      - src/tsallis_attention/models/architecture.py
      - src/tsallis_attention/training/__init__.py
      - src/tsallis_attention/training/settings.py
      - src/tsallis_attention/pipeline/__init__.py
      - src/tsallis_attention/pipeline/harness
      - src/tsallis_attention/pipeline/launch
      - src/tsallis_attention/pipeline/params
      - src/tsallis_attention/pipeline/settle.py
    outs:
      - data/settings/${item.model}

  reseed:
    desc: Train one arm's final settings on fresh seeds.
    matrix: *arms
    cmd: python src/stage.py reseed
    params:
      - models.${item.model}
      - training
      - reseed
    deps:
      - data/packed
      - data/settings/${item.model}/${item.variant}.json
      - data/watched/models.json
      - src/stage.py
      - src/tsallis_attention/__init__.py
      - src/tsallis_attention/inference/__init__.py
      - src/tsallis_attention/inference/model_file.py
      - src/tsallis_attention/penalty
      - src/tsallis_attention/models
      - src/tsallis_attention/training
      - src/tsallis_attention/pipeline/__init__.py
      - src/tsallis_attention/pipeline/harness
      - src/tsallis_attention/pipeline/launch
      - src/tsallis_attention/pipeline/params
      - src/tsallis_attention/pipeline/runs
      - src/tsallis_attention/pipeline/own_models.py
      - src/tsallis_attention/pipeline/tables.py
      - src/tsallis_attention/pipeline/reseed.py
    outs:
      - data/reseed/${item.model}/${item.variant}

  statistics:
    desc: Compare the arms, and write the metrics that git keeps.
    cmd: python src/stage.py statistics
    params:
      - data
      - models
      - variants
      - reseed
      - statistics
    deps:
      - data/packed
      - data/optimize
      - data/reseed
      - src/stage.py
      - src/tsallis_attention/__init__.py
      - src/tsallis_attention/models
      - src/tsallis_attention/training
      - src/tsallis_attention/pipeline/__init__.py
      - src/tsallis_attention/pipeline/harness
      - src/tsallis_attention/pipeline/launch
      - src/tsallis_attention/pipeline/params
      - src/tsallis_attention/pipeline/runs
      - src/tsallis_attention/pipeline/findings.py
      - src/tsallis_attention/pipeline/study_file.py
      - src/tsallis_attention/pipeline/tables.py
      - src/tsallis_attention/pipeline/statistics
    metrics:
      - metrics/summary.json: { cache: false }
    outs:
      - metrics/table2.md: { cache: false }
      - metrics/seeds.csv: { cache: false }
      - metrics/curves.csv: { cache: false }
      - metrics/search.csv: { cache: false }
      - data/Architectures_optimization.db

  report:
    desc: Write one HTML page with the verdict, a LaTeX table and vector figures.
    cmd: python src/stage.py report
    params:
      - data
      - models
      - variants
      - training
      - search
      - reseed
      - statistics
    deps:
      - data/packed
      - data/optimize
      - data/reseed
      - metrics/summary.json
      - metrics/search.csv
      - src/stage.py
      - src/tsallis_attention/__init__.py
      - src/tsallis_attention/images
      - src/tsallis_attention/inference
      - src/tsallis_attention/penalty
      - src/tsallis_attention/models
      - src/tsallis_attention/training
      - src/tsallis_attention/pipeline/__init__.py
      - src/tsallis_attention/pipeline/harness
      - src/tsallis_attention/pipeline/launch
      - src/tsallis_attention/pipeline/params
      - src/tsallis_attention/pipeline/presets
      - src/tsallis_attention/pipeline/runs
      - src/tsallis_attention/pipeline/findings.py
      - src/tsallis_attention/pipeline/tables.py
      - src/tsallis_attention/pipeline/report
    outs:
      - report

plots:
  - seeds:
      title: Accuracy on the scoring split, a line a seed
      template: src/tsallis_attention/pipeline/plots/seeds.json
      x: variant
      y: { metrics/seeds.csv: accuracy }
  - search:
      title: Accuracy of each trial on the selection split, and the best so far
      template: src/tsallis_attention/pipeline/plots/search.json
      x: trial
      y: { metrics/search.csv: select_accuracy }
  - accuracy: &curve
      title: Accuracy on the selection split, a line a seed
      template: src/tsallis_attention/pipeline/plots/curves.json
      x: epoch
      y: { metrics/curves.csv: select_accuracy }
  - loss:
      <<: *curve
      title: Training cross-entropy, a line a seed
      y: { metrics/curves.csv: train_loss }
  - entropy:
      <<: *curve
      title: Normalised Shannon entropy of attention, mean over layers
      y: { metrics/curves.csv: shannon_entropy }
  - keys:
      <<: *curve
      title: Effective number of keys at each arm's own q, mean over layers
      y: { metrics/curves.csv: effective_keys }
