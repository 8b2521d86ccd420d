"""Where a task stands in a step of `srun`, by Slurm's variables."""

import os
import re


def tasks() -> int:
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def task() -> int:
    return int(os.environ["SLURM_PROCID"])


def coordinator() -> str:
    """The first of a list such as node[07-09,12],other, at the port that JAX would take."""
    nodes = re.sub(r"\[(\d+)[^]]*]", r"\1", os.environ["SLURM_STEP_NODELIST"])
    port = os.environ.get("JAX_COORDINATOR_PORT") or 61440 + int(os.environ["SLURM_JOB_ID"]) % 4096
    return os.environ.get("JAX_COORDINATOR_ADDRESS") or f"{nodes.partition(',')[0]}:{port}"


def own_gpus(tasks_here: int) -> list[int] | None:
    """Its share of those that it sees, or None for all of them."""
    seen = len([name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name])
    is_bound = {"SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "JAX_LOCAL_DEVICE_IDS"} & os.environ.keys()
    if is_bound or tasks_here == 1 or seen < tasks_here:
        return None
    each = seen // tasks_here
    return [each * int(os.environ["SLURM_LOCALID"]) + i for i in range(each)]
