# The Transformer's recipe, for twice as long and with more dropout:
# nnlm-jax train --config experiments/recipes/transformer_long.yaml --data ptb/
model: transformer
min_count: 1

context: 64
across_lines: true
dim: 192
hidden: 384

input_dropout: 0.3
dropout: 0.2
output_dropout: 0.1
output_temperature: 1.05
batch_size: 2048
epochs: 16
patience: 0  # most of the gain comes late, as the learning rate falls
