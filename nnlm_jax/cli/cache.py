"""`cache`: what prepared text takes up on disk."""

import shutil
import time

import tyro

from nnlm_jax.cli.arguments import print_rows
from nnlm_jax.support.compilation import programs_folder
from nnlm_jax.support.console import log


def cache(clear: tyro.conf.FlagCreatePairsOff[bool] = False) -> None:
    """List the prepared texts that are kept on disk, or clear them away.

    It prints a TSV with a row for each: megabytes, the day of its last use, its folder, what it is.

    Args:
        clear: Remove them all, and the compiled programs too. No run is touched, and each is made
            again when it is needed.
    """
    from nnlm_jax.data.cache import cache_root, entries, remove, remove_dead

    remove_dead()
    found = entries()
    for entry in found:
        if clear:
            remove(entry.folder)
        else:
            day = time.strftime("%Y-%m-%d", time.localtime(entry.used))
            print_rows([(f"{entry.size / 1e6:.1f}", day, entry.folder.name, entry.about)])
    size = sum(entry.size for entry in found) / 1e6
    log.info(f"{'removed ' * clear}{len(found):,} entries, {size:,.1f} MB, in {cache_root()}")
    size = sum(file.stat().st_size for file in programs_folder().rglob("*-cache")) / 1e6
    if clear:
        shutil.rmtree(programs_folder(), ignore_errors=True)
    log.info(f"{'removed ' * clear}{size:,.1f} MB of compiled programs, in {programs_folder()}")
