# The reading of an author who took nn.TransformerEncoderLayer as it comes: post-norm and attention
# dropout, with positions drawn by torch.randn. Otherwise it is results/holdout-64px.
# `after_dropout` reads the published target as measured after attention dropout.
# A variant helps only if it beats both the baseline and the control, after Holm's correction.
# Seeds run in order, up to ten, as far as time allows and whatever they show.

data:
  source: imagenette
  image_size: 64
  holdout: 0.1

models:
  small:
    width: 128
    blocks: 4
    heads: 4
    stem: stride
    norm: post
    position_std: 1
    attention_dropout: true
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

variants:
  baseline: {}
  tsallis:
    space: {reduction: global}
  control:
    inherits: tsallis
    space: {penalty_weight: 0}
  after_dropout:
    inherits: tsallis
    space: {entropy_target: 0.859}

training:
  max_epochs: 100
  patience: 6
  shannon_band: true
  precision: fp32
  compile: true
  threads: 1

search:
  trials: 100  # unused: every setting is fixed

reseed:
  seeds: 3

statistics:
  reference: baseline
  pairs: [[tsallis, control], [after_dropout, control]]
  alpha: 0.05
