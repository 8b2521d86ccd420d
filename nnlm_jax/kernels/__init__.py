"""A CPU's fast steps, in NumPy and Numba alone. Each is held to its model's step in JAX."""
