# The small model of the table2 preset on one seed, with the penalty in both reductions.
# Every key is described in docs/params.md.

data:
  source: imagenette
  image_size: 160
  holdout: 0

models:
  small:
    width: 128
    blocks: 4
    heads: 4
    stem: stride
    arms:
      tsallis:
        lr: 6.563e-4
        batch_size: 64
        weight_decay: 0.01
        dropout: 0.5
        tsallis_q: 0.934
        entropy_target: 0.743
        penalty_weight: 16.56

variants:
  tsallis:
    space: {reduction: global}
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
  seeds: 1

statistics:
  reference: tsallis
