# The whole of the paper's Table 2, with a control and the `row` reduction for each model.
# A variant helps only if it beats both the baseline and the control, after Holm's correction.
# Every key is described in docs/params.md.

data:
  source: imagenette  # a data set's name, or your folder, archive or CSV: docs/own-data.md
  image_size: 160
  holdout: 0  # 0 lets the scoring images stop and tune the runs, as the paper does

models:
  small:
    width: 128
    blocks: 4
    heads: 4
    stem: stride  # the stem whose baseline is nearer the published one
    arms:
      baseline:
        lr: 7.609e-4
        batch_size: 64
        weight_decay: 0.001
        dropout: 0.2
      tsallis:
        lr: 6.563e-4
        batch_size: 64
        weight_decay: 0.01
        dropout: 0.5
        tsallis_q: 0.934
        entropy_target: 0.743
        penalty_weight: 16.56
  large:
    width: 256
    blocks: 6
    heads: 8
    stem: stride  # the stem whose baseline is nearer the published one
    arms:
      baseline:
        lr: 1.536e-4
        batch_size: 32
        weight_decay: 0.01
        dropout: 0.3
      tsallis:
        lr: 8.381e-4
        batch_size: 128
        weight_decay: 0.001
        dropout: 0.3
        tsallis_q: 1.466
        entropy_target: 0.974
        penalty_weight: 71.26

variants:
  baseline: {}
  tsallis:
    space:
      reduction: global  # what is averaged before the square: global, layer, head or row
  control: {inherits: tsallis, space: {penalty_weight: 0}}
  row: {inherits: tsallis, space: {reduction: row}}

training:
  max_epochs: 100
  patience: 6  # stop after this many epochs with no rise on the selection split
  shannon_band: true  # take Shannon's entropy for 0.95 <= q <= 1.05
  precision: auto  # or fp32, bf16, fp16
  compile: true
  threads: 1  # for each run; runs share the cores
  augmentation: {flip: false, crop: 0, mixup: 0}  # for all arms; crop: 0.125 is usual

search:
  trials: 100  # only for an arm that is given a range or choices; none is here

reseed:
  seeds: 10

statistics:
  reference: baseline
  pairs: []  # further comparisons, each [variant, against]
  alpha: 0.05
