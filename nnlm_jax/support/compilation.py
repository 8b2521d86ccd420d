"""JAX's persistent compilation cache, through which trainings and commands share programs."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_DIRECTORY = "jax_compilation_cache_dir"
_MOST_BYTES = 1 << 30

# An entry that a kill or a full disk has cut short only means compiling again.
warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def programs_folder() -> Path:
    """It holds machine code, so it is in the user's own cache: the data's may be shared."""
    return Path(os.getenv("XDG_CACHE_HOME") or "~/.cache", "nnlm-jax", "programs").expanduser()


def cache_programs_in_this_process() -> None:
    """For the command line. It sets the environment, as some commands never import JAX."""
    if not _is_the_users(os.getenv(_DIRECTORY.upper())):
        os.environ.update({name.upper(): str(value) for name, value in _settings().items()})


@contextmanager
def caching_programs() -> Iterator[None]:
    """For a training in the user's process, whose other code, `load` included, writes nothing."""
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    def configure(settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        reset_cache()

    ours = _settings()
    before = {name: jax.config.values[name] for name in ours}
    if _is_the_users(before[_DIRECTORY]):
        yield
        return
    _tidy()
    configure(ours)
    try:
        yield
    finally:
        configure(before)


def cache_no_programs() -> None:
    """For the rest of this process, unless the user has a cache of their own."""
    import jax

    if not _is_the_users(jax.config.values[_DIRECTORY]):
        jax.config.update("jax_enable_compilation_cache", False)


def _settings() -> dict[str, Any]:
    # XLA compiles the number of cores into a program, and JAX's key leaves that out.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return {
        _DIRECTORY: str(programs_folder() / f"{cores}-cores"),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_persistent_cache_enable_xla_caches": "none",  # a failed write to those is fatal
    }


def _is_the_users(directory: str | None) -> bool:
    """A sweep's worker inherits our folder from its parent, which has more cores."""
    return bool(directory) and Path(str(directory)).parent != programs_folder()


def _tidy() -> None:
    """Removes the entries that were cut short, which JAX never rewrites, and the least used.

    JAX's own limit on size reads a file for every entry at each write, and after a kill between
    its two files it never writes again.
    """
    with suppress(OSError):  # the cache can't be written, or another process is tidying it
        stamp = programs_folder() / "tidied"
        last, size = stamp.stat().st_mtime if stamp.exists() else 0, 0
        files = {file: file.stat() for file in programs_folder().rglob("*-cache")}
        for file, facts in sorted(files.items(), key=lambda each: -each[1].st_atime):
            size += facts.st_size
            if size > _MOST_BYTES or (facts.st_mtime >= last and not _is_whole(file)):
                file.unlink()
        stamp.touch()


def _is_whole(file: Path) -> bool:
    import pyarrow as pa

    # JAX uses Zstandard if it is installed, and else zlib, which Arrow's gzip reads too.
    packed = file.read_bytes()
    codec = "zstd" if packed.startswith(b"\x28\xb5\x2f\xfd") else "gzip"
    with suppress(OSError):
        return bool(pa.input_stream(pa.py_buffer(packed), codec).read())
    return False
