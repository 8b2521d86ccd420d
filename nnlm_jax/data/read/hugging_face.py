"""Datasets from the Hub, a folder or Python, with cells as the user sees them; and its files."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from nnlm_jax.data.read.labels import NoClass
from nnlm_jax.data.read.tables import MISSING
from nnlm_jax.support.errors import UserError, is_a

_ROWS_AT_ONCE = 1000


def download(address: str, cells_as_typed: bool) -> Any:
    import datasets

    repository, _, subset = address.removeprefix("hf:").partition(":")
    load = partial(datasets.load_dataset, repository, subset or None)
    try:
        if cells_as_typed:
            # pandas would empty the cells `null` and `NA`. Any format but CSV refuses the options.
            with suppress(ValueError, TypeError):
                try:
                    return load(keep_default_na=False, na_values=[""])
                except datasets.exceptions.DatasetGenerationError:
                    # A column of numbers has `NA`, so only the columns of text are read as typed.
                    columns = next(iter(load().values())).features
                    missing = {
                        name: [""] if "string" in str(column.pa_type) else sorted(MISSING)
                        for name, column in columns.items()
                    }
                    return load(keep_default_na=False, na_values=missing)
        return load()
    except Exception as error:  # datasets lets the errors of all its backends through
        raise UserError(f"{address} can't be loaded: {error}") from error


def names_a_file(address: str) -> bool:
    """Whether it is hf:OWNER/NAME/FILE, and no model or folder."""
    name = address.removeprefix("hf:")
    return name != address and name.count("/") > 1 and not Path(name).expanduser().is_dir()


def download_file(address: str) -> Path:
    """Into the Hub's own cache, unless it is there."""
    from huggingface_hub import hf_hub_download

    if not names_a_file(address):
        raise UserError(f"{address} names no file. Write hf:OWNER/NAME/FILE.")
    owner, name, file = address.removeprefix("hf:").split("/", 2)
    try:
        return Path(hf_hub_download(f"{owner}/{name}", file))
    except Exception as error:  # those of the network, too
        raise UserError(f"{address} can't be fetched: {error}") from error


def is_saved(folder: Path) -> bool:
    return (folder / "dataset_dict.json").exists() or (folder / "dataset_info.json").exists()


def load_saved(folder: Path) -> Any:
    import datasets

    try:
        # Absolute, and with its protocol, so that fsspec takes no part of it for a URL.
        return datasets.load_from_disk(f"file://{folder.resolve()}")
    except (OSError, ValueError) as error:
        raise UserError(f"{folder} can't be read as a saved dataset: {error}") from error


def rows_of(dataset: Any) -> Iterator[dict[str, Any]]:
    """With a `ClassLabel`'s names in place of its numbers."""
    classes = {
        column: {-1: NoClass(-1), **dict(enumerate(feature.names))}
        for column, feature in (dataset.features or {}).items()
        if is_a(feature, "datasets", "ClassLabel")
    }
    for row in _plain_rows(dataset):
        named = (key for key in classes if isinstance(row.get(key), int))
        yield row | {key: classes[key].get(row[key], row[key]) for key in named}


def _plain_rows(dataset: Any) -> Iterator[dict[str, Any]]:
    if is_a(dataset, "datasets", "IterableDataset"):
        yield from dataset.with_format(None)
    elif dataset.format["type"] == "custom":  # another format would replace the user's transform
        yield from dataset
    else:
        for batch in dataset.with_format("arrow").iter(_ROWS_AT_ONCE):
            yield from batch.to_pylist()
