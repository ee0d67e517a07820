# A real answer overnight on a CPU: the small model on Imagenette at 64 px, with a control.
# Every key is described in docs/params.md.

data:
  source: imagenette  # a data set's name, or your folder, archive or CSV: docs/own-data.md
  image_size: 64
  holdout: 0.1  # share of the training images that stops and tunes the runs

models:
  small:
    width: 128
    blocks: 4
    heads: 4
    stem: pool

variants:
  baseline: {}
  tsallis:
    space:  # added to search.space: a range, a list of choices or one value
      tsallis_q: {low: 0.2, high: 4.0}
      entropy_target: {low: 0.0, high: 1.0}
      penalty_weight: {low: 1, high: 500}
      reduction: global  # what is averaged before the square: global, layer, head or row
  control:  # tells the penalty from luckier tuning
    inherits: tsallis
    space:
      penalty_weight: 0

training:
  max_epochs: 30
  patience: 6  # stop after this many epochs with no rise on the selection split
  shannon_band: true  # take Shannon's entropy for 0.95 <= q <= 1.05
  precision: auto  # or fp32, bf16, fp16
  compile: true
  threads: 1  # for each run; runs share the cores
  augmentation: {flip: false, crop: 0, mixup: 0}  # for all arms; crop: 0.125 is usual

search:
  trials: 20
  startup_trials: 8  # drawn at random, before TPE takes over
  paired: true  # those trials give every arm the same values of the settings that they share
  parallel: 4  # TPE proposals that may be in progress at once
  pruning: none  # or median
  seed: 0
  space:
    lr: {low: 5.0e-5, high: 1.0e-3, log: true}
    batch_size: [32, 64, 128]
    weight_decay: [0, 1.0e-4, 1.0e-3, 1.0e-2]
    dropout: [0, 0.1, 0.2, 0.3, 0.4, 0.5]

reseed:
  seeds: 8

statistics:
  reference: baseline
  pairs: [[tsallis, control]]  # further comparisons, each [variant, against]
  alpha: 0.05
