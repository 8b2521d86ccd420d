"""A step's kernel launches, and the bytes that GPUs exchange, compiled for a GPU with none present.

It needs JAX's CUDA plug-in, and a GPU's description from XLA's source, such as
xla/backends/gpu/target_config/specs/h100_sxm.txtpb. Nothing is run, so none of this is a timing.

A launch is a fusion, a library call, a copy or a collective, with loops multiplied out. The bytes
are those that one device receives in a ring.

python experiments/benchmarks/gpu_step.py --gpu h100_sxm.txtpb --data ptb/ --text wiki17m.txt \
    --out runs/gpu
"""

import math
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import jax
import tyro
from harness import save_table
from jax.experimental import topologies

from nnlm_jax.runs.fit import ready
from nnlm_jax.runs.folder import RunFolder
from nnlm_jax.runs.resolve import given_settings, resolve
from nnlm_jax.training.devices import ACCELERATOR_BATCH_MULTIPLIER, Devices

INSTRUCTION = re.compile(r"^\s+(?:ROOT )?\S+ = (.+?) ([\w-]+)\((.*)$", re.MULTILINE)
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
BYTES = {"f32": 4, "s32": 4, "u32": 4, "bf16": 2}


class Absent(Devices):
    memory = 80e9


def counted(hlo: str, devices: int) -> Counter:
    """The launches and the bytes of one call. A loop of unknown length counts as one turn."""
    bodies = dict(
        re.findall(r"^(?:ENTRY )?(%\S+) \(.*?\{\n(.*?)^\}", hlo, re.MULTILINE | re.DOTALL)
    )

    def within(name: str) -> Counter:
        total = Counter()
        for shape, operation, rest in INSTRUCTION.findall(bodies[name]):
            if operation in ("while", "call"):
                turns = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
                inner = re.search(r"(?:body|to_apply)=(%[\w.-]+)", rest)[1]
                total["open_loops"] += operation == "while" and not turns
                total += {k: n * int(turns[1] if turns else 1) for k, n in within(inner).items()}
            elif operation not in FREE and not operation.endswith("-start"):
                total["launches"] += 1
                if operation.startswith(("all-reduce", "all-gather")):
                    passes = 2 if operation.startswith("all-reduce") else 1
                    total["bytes"] += passes * size_of(shape) * (devices - 1) / devices
        return total

    return within(re.search(r"^ENTRY (%\S+)", hlo, re.MULTILINE)[1])


def size_of(shape: str) -> int:
    arrays = re.findall(r"(\w+)\[([\d,]*)\]", shape)
    return sum(BYTES[kind] * math.prod(map(int, re.findall(r"\d+", n))) for kind, n in arrays)


def measured(gpu: Path, model: str, data: Path, count: int, out: Path, **settings: object) -> dict:
    spec = {"target_config": gpu.read_text(), "topology": f"1x1x{count}"}
    gpus = Absent(tuple(topologies.get_topology_desc(platform="cuda", **spec).devices))
    kind, given = given_settings(model, settings | {"precision": "bfloat16"})
    setup = ready(resolve(kind, given, data), RunFolder(out / "unused"))
    text = setup.corpus.splits["train"]
    config = kind(**given).with_workers(text, count)
    config = config.with_defaults(text, ACCELERATOR_BATCH_MULTIPLIER)
    setup = replace(setup, spec=replace(setup.spec, config=config), devices=gpus)
    hlo = setup.updater().lowered(setup.shapes).compile().as_text()
    (out / f"{model}-{count}-{len(settings)}.hlo").write_text(hlo)

    found, examples = counted(hlo, count), setup.examples
    words = min(examples.steps_per_call, examples.steps_per_epoch) * examples.batch_size
    replicas = config.as_saved().get("replicas", 1)
    steps = words / (config.batch_size or examples.batch_size) / replicas  # on each device
    row = {"model": model, "gpus": count, "replicas": replicas, "open_loops": found["open_loops"]}
    return row | {
        "launches_a_step": found["launches"] / steps,
        "bytes_a_word": found["bytes"] / words,
    }


def main(gpu: Path, data: Path, text: Path, out: Path, gpus: int = 8) -> None:
    """
    Args:
        gpu: The GPU's description.
        data: Text for the NNLM and the Transformer.
        text: Text for skip-gram.
        out: The folder for the table and the compiled programs.
        gpus: How many share skip-gram's training, with a replica each and then with one in all.
    """
    jax.config.update("jax_platforms", "cpu")
    out.mkdir(parents=True, exist_ok=True)
    rows = [measured(gpu, model, data, 1, out, min_count=1) for model in ("nnlm", "transformer")]
    rows += [measured(gpu, "skipgram", text, count, out) for count in (1, gpus)]
    rows += [measured(gpu, "skipgram", text, gpus, out, replicas=1)]
    save_table(rows, out / "gpu_step.csv")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
