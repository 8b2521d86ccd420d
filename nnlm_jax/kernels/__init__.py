"""Fast training steps for a CPU, in NumPy and Numba. Tests compare each with its step in JAX."""
