"""The time to score minimal pairs: a pretrained model's beside minicons, and a run's beside its
`evaluate`. Run nothing else meanwhile.

python experiments/benchmarks/pair_speed.py --pairs blimp/ --run runs/pairs/nnlm --out runs/speed
"""

import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tyro
from harness import read_text, save_table

import nnlm_jax


def clocked(work: Callable[[], object]) -> tuple[float, object]:
    began = time.perf_counter()
    found = work()
    return time.perf_counter() - began, found


def beside_evaluate(run: nnlm_jax.Run, pairs: Path, sentences: list[str]) -> dict:
    """The best of three turns, so that neither side's compiling or caching counts."""
    ours, plain = (
        min(clocked(work)[0] for _ in range(3))
        for work in (lambda: run.evaluate_minimal_pairs(pairs), lambda: run.evaluate(sentences))
    )
    return {"model": run.path.name, "seconds": ours, "peer": "evaluate", "its seconds": plain}


def beside_minicons(name: str, pairs: Path, sentences: list[str], batch_size: int) -> dict:
    """Neither side's loading counts. minicons scores no line's end, so it has less to do."""
    from minicons.scorer import IncrementalLMScorer

    model, peer = nnlm_jax.load(f"hf:{name}"), IncrementalLMScorer(name, "cpu")

    def theirs() -> np.ndarray:
        batches = (sentences[n : n + batch_size] for n in range(0, len(sentences), batch_size))
        each = (peer.sequence_score(x, lambda p: p.sum().item(), bos_token=True) for x in batches)
        return np.concatenate([*each]).reshape(2, -1)

    seconds, table = clocked(lambda: model.evaluate_minimal_pairs(pairs, "UID"))
    its_seconds, (good, bad) = clocked(theirs)
    print(table.to_string(), end="\n\n")
    row = {"model": name, "seconds": seconds, "peer": "minicons", "its seconds": its_seconds}
    return row | {"accuracy": table["accuracy"].iloc[-1], "its accuracy": np.mean(good > bad)}


def main(
    pairs: Path, out: Path, run: Path | None = None, pretrained: str = "", batch_size: int = 64
) -> None:
    """
    Args:
        pairs: A folder of BLiMP's files.
        out: The folder for the table.
        run: A neural language model's run.
        pretrained: A model of the Hub, such as openai-community/gpt2. It needs minicons installed.
        batch_size: For minicons.
    """
    files = sorted(pairs.glob("*.jsonl*"))
    records = [json.loads(line) for file in files for line in read_text(file).splitlines()]
    sentences = [row[side] for side in ("sentence_good", "sentence_bad") for row in records]
    rows = [beside_evaluate(nnlm_jax.load(run), pairs, sentences)] if run else []
    rows += [beside_minicons(pretrained, pairs, sentences, batch_size)] if pretrained else []
    out.mkdir(parents=True, exist_ok=True)
    rows = [row | {"ratio": row["seconds"] / row["its seconds"]} for row in rows]
    save_table(rows, out / "pair_speed.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
