"""The peer: the default NNLM, or an LSTM across lines, for speed in PyTorch, with a full softmax.

It has the same architecture, starting values, recipe and counting, and shares no code.
It prints a line of JSON after each epoch.

    python experiments/benchmarks/torch_peer.py --data ptb/ --config runs/ptb/config.json \
        --until 148
"""

import argparse
import json
import math
import time
from collections import Counter
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
UNSCORED = -100  # which cross_entropy leaves out


class NNLM(nn.Module):
    def __init__(self, counts: torch.Tensor, o: argparse.Namespace) -> None:
        super().__init__()
        self.E = nn.Parameter(0.1 * torch.randn(len(counts) + 1, o.dim))
        self.W = nn.Linear((o.near + o.pools) * o.dim, o.hidden)
        self.P = nn.Linear(o.hidden, o.dim, bias=False)
        for layer in (self.W, self.P):
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
        nn.init.zeros_(self.W.bias)
        self.norm, self.dropout = nn.RMSNorm(o.dim, 1e-6), nn.Dropout(o.dropout)
        self.b2 = nn.Parameter(((counts + 1) / (counts + 1).sum()).log())
        self.pooled = o.context - o.near
        memory = torch.logspace(math.log10(self.pooled), math.log10(2), o.pools)
        decays = (-torch.arange(self.pooled).flip(0) / memory[:, None]).exp()
        self.register_buffer("decays", F.normalize(decays))

    def forward(self, context: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        words = F.embedding(context, self.E)
        pools = self.decays @ words[:, : self.pooled]
        e = torch.cat([pools, words[:, self.pooled :]], 1).flatten(1)
        h = self.W(F.rms_norm(e, e.shape[1:]))
        h = self.dropout(F.gelu(F.rms_norm(h, h.shape[1:], eps=1e-6)))
        logits = F.linear(self.norm(self.P(h).float()), self.E[:-1], self.b2)
        return F.cross_entropy(logits, target)


class LSTM(nn.Module):
    """On PyTorch's fused LSTM, which has no recurrent dropout."""

    def __init__(self, counts: torch.Tensor, o: argparse.Namespace) -> None:
        super().__init__()
        if o.layers > 1 or o.recurrent_dropout or not o.across_lines:
            raise SystemExit("The peer has one layer and no recurrent dropout, across lines.")
        self.E = nn.Parameter(0.1 * torch.randn(len(counts) + 1, o.dim))
        self.lstm = nn.LSTM(o.dim, o.hidden, batch_first=True)
        self.P = nn.Linear(o.hidden, o.dim, bias=False)
        for weights in (*self.lstm.parameters(), self.P.weight):
            nn.init.normal_(weights, std=weights.shape[1] ** -0.5 if weights.ndim > 1 else 0)
        self.before, self.after = nn.Dropout(o.input_dropout), nn.Dropout(o.dropout)
        self.norm = nn.RMSNorm(o.dim, 1e-6)
        self.b2 = nn.Parameter(((counts + 1) / (counts + 1).sum()).log())

    def forward(self, context: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        h = self.after(self.lstm(self.before(F.embedding(context, self.E)))[0])
        scored = target != UNSCORED
        logits = F.linear(self.norm(self.P(h[scored]).float()), self.E[:-1], self.b2)
        return F.cross_entropy(logits, target[scored])


def read(folder: Path, split: str) -> list[list[str]]:
    (path,) = folder.glob(f"*{split}*")
    return [
        [*line.split(), "</s>"] for line in path.read_text("utf-8").splitlines() if line.split()
    ]


def windows(lines: list[list[str]], ids: dict[str, int], width: int) -> tuple[torch.Tensor, ...]:
    padding, unknown = [len(ids)] * width, ids["<unk>"]
    stream = [i for line in lines for i in padding + [ids.get(word, unknown) for word in line]]
    windows = torch.tensor(stream).unfold(0, width + 1, 1)
    windows = windows[windows[:, -1] != len(ids)]
    return windows[:, :-1], windows[:, -1]


def segments(
    lines: list[list[str]], ids: dict[str, int], length: int, stride: int
) -> tuple[torch.Tensor, ...]:
    """A token counts in the first segment that holds it."""
    stream = [ids.get(word, ids["<unk>"]) for line in lines for word in line]
    padding = -(len(stream) - length) % stride if len(stream) > length else length - len(stream)
    context = torch.tensor([len(ids), *stream[:-1], *[len(ids)] * padding])
    target = torch.tensor(stream + [UNSCORED] * padding).unfold(0, length, stride).clone()
    target[1:, : length - stride] = UNSCORED
    return context.unfold(0, length, stride), target


@torch.inference_mode()
def perplexity(model: nn.Module, context: torch.Tensor, target: torch.Tensor) -> float:
    model.eval()
    rows = max(512 // target[0].numel(), 1) * target.ndim
    batches = zip(context.split(rows), target.split(rows), strict=True)
    total = sum(model(c, t).item() * (t != UNSCORED).sum() for c, t in batches)
    return math.exp(total / (target != UNSCORED).sum())


def clock() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def train(o: argparse.Namespace) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    torch.set_default_device(DEVICE)
    lines = read(o.data, "train")
    counts = Counter({"<unk>": 0})
    counts.update(word for line in lines for word in line)
    ids = {word: i for i, word in enumerate(counts)}
    if o.model == "lstm":
        context, target = segments(lines, ids, o.context, o.context)
        valid = segments(read(o.data, "valid"), ids, o.context, o.context // 2)
        kind, rows = LSTM, max(o.batch_size // o.context, 1)
    else:
        context, target = windows(lines, ids, o.context)
        valid = windows(read(o.data, "valid"), ids, o.context)
        kind, rows = NNLM, o.batch_size

    model = kind(torch.tensor(list(counts.values()), dtype=torch.float), o)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": o.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, o.learning_rate, betas=(0.9, 0.99), fused=True)
    steps = o.epochs * math.ceil(len(target) / rows)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.03 * steps), 1 - step / steps)
    )

    for epoch in range(1, o.epochs + 1):
        model.train()
        batches = torch.randperm(len(target)).split(rows)
        cold = len(batches) // 10
        for number, batch in enumerate(batches):
            if number == cold:
                began = clock()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=o.precision == "bfloat16"):
                loss = model(context[batch], target[batch])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        speed = (len(batches) - cold) * o.batch_size / (clock() - began)
        line = {"epoch": epoch, "device": DEVICE, "tokens_per_second": speed}
        line["valid_perplexity"] = perplexity(model, *valid)
        print(json.dumps(line), flush=True)
        if line["valid_perplexity"] <= o.until:
            break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of plain text splits")
    parser.add_argument(
        "--config", type=Path, required=True, help="config.json of the run to match"
    )
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="bfloat16")
    parser.add_argument("--until", type=float, default=0, help="stop at this validation perplexity")
    options = parser.parse_args()
    saved = json.loads(options.config.read_text())
    train(argparse.Namespace(**saved["settings"] | vars(options), model=saved["model"]))
