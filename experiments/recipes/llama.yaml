# A Llama for a million words or two, checked on Penn Treebank's validation split:
# nnlm-jax train --config experiments/recipes/llama.yaml --data ptb/
model: llama
min_count: 1

context: 64
across_lines: true
dim: 192
layers: 3
hidden: 384

input_dropout: 0.3
dropout: 0.15
output_dropout: 0.15
output_temperature: 1.08
batch_size: 2048
epochs: 12
samples: 1024
patience: 0  # most of the gain comes late, as the learning rate falls
