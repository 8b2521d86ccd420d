# A Llama for ten million words of raw text, tuned on the validation loss of `novels`:
# nnlm-jax train --config experiments/recipes/novels.yaml --data novels/
model: llama
tokenizer: bpe
max_vocab: 8000

context: 128
across_lines: true
dim: 160
layers: 4
heads: 5
hidden: 416

input_dropout: 0.0
batch_size: 4096
samples: 1024
weight_decay: 0.05
epochs: 2
validate_every: 4000000
