"""A finished `llama` run, beside the same model under `transformers`' `Trainer`.

The peer is as people use it: `LlamaForCausalLM` with its full softmax and its own starting weights,
AdamW, and the text cut into blocks. It has the run's sizes, tokenizer, batch and text, and the
faster of float32 and bfloat16. Only the steps are timed, on both sides. The peer's time to the
run's loss is projected, as if it needed no more tokens. Run nothing else meanwhile.

python experiments/benchmarks/trainer_speed.py --run runs/novels --data novels/ --out runs/trainer
"""

import sys
import tempfile
import time
from pathlib import Path

import tyro
from harness import save_table, spread, timed

import nnlm_jax

COLD = 3  # steps that aren't timed


def peer(folder: str, ids: str, rows: str, steps: str, precision: str) -> None:
    import numpy as np
    import torch
    from transformers import (
        AutoConfig,
        AutoModelForCausalLM,
        Trainer,
        TrainerCallback,
        TrainingArguments,
    )

    ends = []

    class Clock(TrainerCallback):
        def on_step_end(self, *arguments: object, **options: object) -> None:
            ends.append(time.perf_counter())

    torch.set_flush_denormal(True)
    blocks = torch.from_numpy(np.load(ids)).long()
    with tempfile.TemporaryDirectory() as scratch:
        settings = TrainingArguments(
            scratch,
            max_steps=COLD + int(steps),
            per_device_train_batch_size=int(rows),
            learning_rate=1e-3,
            bf16=precision == "bfloat16",
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            disable_tqdm=True,
        )
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
        examples = [{"input_ids": block, "labels": block} for block in blocks]
        Trainer(model, settings, train_dataset=examples, callbacks=[Clock()]).train()
    print(int(steps) * int(rows) * blocks.shape[1] / (ends[-1] - ends[COLD - 1]))


def main(run: Path, data: Path, out: Path, steps: int = 32, turns: int = 3) -> None:
    """
    Args:
        run: The finished run.
        data: Its text.
        out: The folder for the export and the table.
        steps: How many each side takes in a turn.
        turns: How often each side is timed.
    """
    import numpy as np

    finished = nnlm_jax.load(run)
    finished.export(out / "model", "transformers")
    config = finished.config
    batches = nnlm_jax.prepare(config, data, pack_lines=False).batches()
    blocks = [next(batches)["target"] for _ in range(COLD + steps)]
    np.save(out / "ids.npy", np.concatenate(blocks))

    def theirs(precision: str) -> float:
        arguments = out / "model", out / "ids.npy", len(blocks[0]), steps, precision
        # Else glibc returns each step's logits to the system, and page faults halve the speed.
        kept = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}
        return float(timed(sys.executable, __file__, "peer", *arguments, **kept).lines[-1][1])

    def ours() -> float:
        with tempfile.TemporaryDirectory() as scratch:
            short = nnlm_jax.train(config, data, scratch, max_tokens=steps * config.batch_size)
            return short.tokens_seen / short.training_seconds

    firsts = {precision: theirs(precision) for precision in ("float32", "bfloat16")}
    precision, rows = max(firsts, key=firsts.get), []
    for turn in range(turns):
        speeds = {"theirs": theirs(precision) if turn else firsts[precision], "ours": ours()}
        minutes = {f"{x}_minutes": finished.tokens_seen / speeds[x] / 60 for x in speeds}
        rows.append({"peer": precision} | speeds | minutes)
        rows[-1]["ratio"] = speeds["ours"] / speeds["theirs"]
    save_table(spread(rows, "peer"), out / "trainer.csv")


if __name__ == "__main__":
    peer(*sys.argv[2:]) if sys.argv[1:2] == ["peer"] else tyro.cli(main, description=__doc__)
