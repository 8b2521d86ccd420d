"""What is worked out from runs: mixtures and comparisons."""
