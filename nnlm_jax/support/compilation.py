"""JAX's persistent compilation cache, through which trainings and commands share programs."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_DIRECTORY, _LEAST_SECONDS = (
    "jax_compilation_cache_dir",
    "jax_persistent_cache_min_compile_time_secs",
)

# An entry that a kill or a full disk has cut short only means compiling again.
warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def programs_folder() -> Path:
    """It holds machine code, so it is in the user's own cache: the data's may be shared."""
    return Path(os.getenv("XDG_CACHE_HOME") or "~/.cache", "nnlm-jax", "programs").expanduser()


def cache_programs_in_this_process() -> None:
    """For the command line. It sets the environment, as some commands never import JAX."""
    if not os.getenv(_DIRECTORY.upper()):
        os.environ.update({_DIRECTORY.upper(): str(programs_folder()), _LEAST_SECONDS.upper(): "0"})


@contextmanager
def caching_programs() -> Iterator[None]:
    """For a training in the user's process, whose other code, `load` included, writes nothing."""
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    def configure(directory: str | None, least_seconds: float) -> None:
        jax.config.update(_DIRECTORY, directory)
        jax.config.update(_LEAST_SECONDS, least_seconds)
        reset_cache()

    if jax.config.values[_DIRECTORY]:  # the user has a cache of their own
        yield
        return
    least_seconds = jax.config.values[_LEAST_SECONDS]
    configure(str(programs_folder()), 0)
    try:
        yield
    finally:
        configure(None, least_seconds)
