# Few images and a CPU: the last two blocks of a pretrained DINOv2, at 126 px.
# Every key is described in docs/params.md.

data:
  source: imagenette  # a data set's name, or your folder, archive or CSV: docs/own-data.md
  image_size: 126  # a multiple of the model's 14 px patches
  holdout: 0.15  # share of the training images that stops and tunes the runs

models:
  dinov2:
    timm: vit_small_patch14_dinov2.lvd142m
    pretrained: true
    input_size: 126
    tuned_blocks: 2  # what the frozen ones make of each image is computed once

variants:
  baseline: {}
  tsallis:
    space:  # added to search.space: a range, a list of choices or one value
      tsallis_q: {low: 0.5, high: 2.0}
      entropy_target: {low: 0.3, high: 1.0}
      penalty_weight: {low: 0.1, high: 30, log: true}
  control:  # tells the penalty from luckier tuning
    inherits: tsallis
    space:
      penalty_weight: 0

training:
  max_epochs: 6
  patience: 3  # stop after this many epochs with no rise on the selection split
  precision: auto  # or fp32, bf16, fp16
  threads: 1  # for each run; runs share the cores

search:
  trials: 4  # one in each quarter of a range
  startup_trials: 4  # drawn at random, before TPE takes over
  paired: true  # those trials give every arm the same values of the settings that they share
  parallel: 4  # TPE proposals that may be in progress at once
  seed: 0
  space:
    lr: {low: 1.0e-3, high: 1.0e-2, log: true}  # of the new head
    backbone_rate: 0.02  # the pretrained layers' share of that
    batch_size: 16
    weight_decay: 0.01

reseed:
  seeds: 4

statistics:
  reference: baseline
  pairs: [[tsallis, control]]  # further comparisons, each [variant, against]
  alpha: 0.05
