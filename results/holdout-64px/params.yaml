# The small model of the table2 preset at 64 px, stopped on a holdout, with a control and a row arm.
# Every key is described in docs/params.md.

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
  row:
    inherits: tsallis
    space: {reduction: row}

training:
  max_epochs: 100
  patience: 6
  shannon_band: true
  precision: auto
  compile: true
  threads: 1

search:
  trials: 100  # unused: every setting is fixed

reseed:
  seeds: 10

statistics:
  reference: baseline
  pairs: [[tsallis, control], [row, control]]
  alpha: 0.05
