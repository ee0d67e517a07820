# Every stage, offline, in minutes: narrowed models on scikit-learn's digits.
# Every key is described in docs/params.md.

data:
  source: digits  # a data set's name, or your folder, archive or CSV: docs/own-data.md
  image_size: 16
  holdout: 0.1  # share of the training images that stops and tunes the runs

models:
  small:
    width: 32
    blocks: 1
    heads: 2
    stem: pool
  large:
    width: 64
    blocks: 2
    heads: 4
    stem: pool

variants:
  baseline: {}
  tsallis:
    space:  # added to search.space: a range, a list of choices or one value
      tsallis_q: {low: 0.2, high: 4.0}
      entropy_target: {low: 0.7, high: 1.0}  # around the paper's best: four trials cannot search 0 to 1
      penalty_weight: {low: 1, high: 500}
      reduction: global  # what is averaged before the square: global, layer, head or row

training:
  max_epochs: 6
  patience: 3  # stop after this many epochs with no rise on the selection split
  shannon_band: true  # take Shannon's entropy for 0.95 <= q <= 1.05
  precision: auto  # or fp32, bf16, fp16
  compile: false
  threads: 1  # for each run; runs share the cores
  augmentation: {flip: false, crop: 0, mixup: 0}  # for all arms; crop: 0.125 is usual

search:
  trials: 4
  startup_trials: 2  # drawn at random, before TPE takes over
  paired: true  # those trials give every arm the same values of the settings that they share
  parallel: 2  # TPE proposals that may be in progress at once
  pruning: none  # or median
  seed: 0
  space:
    lr: {low: 1.0e-3, high: 1.0e-2, log: true}
    batch_size: [32, 64]
    weight_decay: [0, 1.0e-2]
    dropout: [0, 0.1]

reseed:
  seeds: 3

statistics:
  reference: baseline
  pairs: []  # further comparisons, each [variant, against]
  alpha: 0.05
