"""A sweep: the values that it tries, Optuna's study, and the workers."""
