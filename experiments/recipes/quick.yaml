# The defaults, with a window that crosses line ends, and a pointer:
# nnlm-jax train --config experiments/recipes/quick.yaml --data ptb/ --min-count 1
model: nnlm
context: 32
across_lines: true
pointer: 512
