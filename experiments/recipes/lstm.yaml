# An LSTM for a million words or two, tuned on Penn Treebank's validation split:
# nnlm-jax train --config experiments/recipes/lstm.yaml --data ptb/
model: lstm
min_count: 1

context: 64
across_lines: true
dim: 192
hidden: 320

input_dropout: 0.3
dropout: 0.25
recurrent_dropout: 0.1
output_temperature: 1.05
batch_size: 2048
epochs: 11
recipe: plain
samples: 1024
patience: 0  # most of the gain comes late, as the learning rate falls
