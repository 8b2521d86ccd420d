"""Checks jaxtyping's annotations, and no others: wrong settings must get the package's messages."""

import functools
import inspect

import jax.numpy as jnp
import numpy as np
from jaxtyping import AbstractArray


def checked(function):
    """For jaxtyping's import hook, under which `isinstance` remembers each axis's length."""
    signature = inspect.signature(function)
    shapes = {
        name: annotation
        for name, annotation in function.__annotations__.items()
        if isinstance(annotation, type) and issubclass(annotation, AbstractArray)
    }

    def check(name, value):
        as_jax = jnp.asarray(value) if isinstance(value, np.ndarray | np.generic) else value
        if not isinstance(as_jax, shapes[name]):
            raise TypeError(f"{name} is not {shapes[name]}")

    @functools.wraps(function)
    def checking(*arguments, **keywords):
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            if name in shapes:
                check(name, value)
        result = function(*arguments, **keywords)
        if "return" in shapes:
            check("return", result)
        return result

    return checking if shapes else function
