"""What is worked out from runs: mixtures, and tables of surprisal."""
