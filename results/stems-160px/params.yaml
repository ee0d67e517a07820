# The small baseline of the table2 preset with each stem, on one seed.
# Every key is described in docs/params.md.

data:
  source: imagenette
  image_size: 160
  holdout: 0

models:
  stride: {width: 128, blocks: 4, heads: 4, stem: stride}
  pool: {width: 128, blocks: 4, heads: 4, stem: pool}

variants:
  baseline:
    space:
      lr: 7.609e-4
      batch_size: 64
      weight_decay: 0.001
      dropout: 0.2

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
  reference: baseline
