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


def every_part(address: str) -> Iterator[tuple[str, Any]]:
    """Each split of the subset, or of all the subsets if it names none, as BLiMP has 67."""
    import datasets

    repository, _, subset = address.removeprefix("hf:").partition(":")
    try:
        subsets = [subset] if subset else datasets.get_dataset_config_names(repository)
    except Exception as error:
        raise UserError(f"{address} can't be loaded: {error}") from error
    for name in subsets:
        for split, dataset in (splits := download(f"hf:{repository}:{name}", True)).items():
            yield f"{name}, {split}" if len(splits) > 1 else name, dataset


def at_revision(name: str) -> tuple[str, str | None]:
    """NAME@REVISION in its two parts. A path that exists has none."""
    place, _, revision = name.partition("@")
    return (name, None) if Path(name).expanduser().exists() else (place, revision or None)


def names_a_file(address: str) -> bool:
    """Whether it is hf:OWNER/NAME/FILE, and no model or folder."""
    name = address.removeprefix("hf:")
    return (
        name != address
        and at_revision(name)[0].count("/") > 1
        and not Path(name).expanduser().is_dir()
    )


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


def rows_of(dataset: Any, label: str | None = None) -> Iterator[dict[str, Any]]:
    """With a `ClassLabel`'s names in place of its numbers, in the `label` column's lists too."""
    features = dict(dataset.features or {})
    if label in features:
        features[label] = getattr(features[label], "feature", features[label])
    classes = {
        column: {-1: NoClass(-1), **dict(enumerate(feature.names))}
        for column, feature in features.items()
        if is_a(feature, "datasets", "ClassLabel")
    }

    def named(cell: Any, names: dict[int, Any]) -> Any:
        if isinstance(cell, list):
            return [named(each, names) for each in cell]
        return names.get(cell, cell) if isinstance(cell, int) else cell

    for row in _plain_rows(dataset):
        yield row | {key: named(row[key], classes[key]) for key in classes if key in row}


def _plain_rows(dataset: Any) -> Iterator[dict[str, Any]]:
    if is_a(dataset, "datasets", "IterableDataset"):
        yield from dataset.with_format(None)
    elif dataset.format["type"] == "custom":  # another format would replace the user's transform
        yield from dataset
    else:
        for batch in dataset.with_format("arrow").iter(_ROWS_AT_ONCE):
            yield from batch.to_pylist()
