"""A run's life: its folder, where it starts from, its training, and `Run`, which opens it."""
