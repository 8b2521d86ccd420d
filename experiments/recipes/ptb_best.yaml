# The best fixed window found, tuned on Penn Treebank's validation split:
# nnlm-jax train --config experiments/recipes/ptb_best.yaml --data ptb/
model: nnlm
min_count: 1

context: 64
across_lines: true
pointer: 1024
near: 4
pools: 3
dim: 256
hidden: 384
blocks: 2
highway: true

input_dropout: 0.3
dropout: 0.2
output_dropout: 0.1
output_temperature: 1.1
learning_rate: 0.004
weight_decay: 0.4
epochs: 10
recipe: muon
samples: 1024
patience: 0  # most of the gain comes late, as the learning rate falls
