"""The peer: the NNLM, or the LSTM or the Transformer across lines, for speed in PyTorch.

It has the same architecture, starting values, sampled softmax, recipe and counting, and shares no
code. It prints a line of JSON after each epoch.

    python experiments/benchmarks/torch_peer.py --data ptb/ --config runs/ptb/config.json \
        --samples 576 --until 148
"""

import argparse
import json
import math
import time
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
UNSCORED = -100  # which cross_entropy leaves out
RECIPES = {
    "plain": {"b2": 0.99, "eps": 1e-8, "rates": (1, 1), "held": 0, "exact": 1 / 4, "power": 0.5},
    "tuned": {
        "b2": 0.999,
        "eps": 2e-5,
        "rates": (1.4, 0.7),
        "held": 0.3,
        "exact": 1 / 8,
        "power": 0.6,
    },
}


def dense(inputs: int, outputs: int, bias: bool = True, scale: float = 1) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.normal_(layer.weight, std=scale * inputs**-0.5)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class NNLM(nn.Module):
    def __init__(self, o: argparse.Namespace) -> None:
        super().__init__()
        self.W, self.dropout = dense((o.near + o.pools) * o.dim, o.hidden), nn.Dropout(o.dropout)
        self.width, self.parts = o.hidden, [pooled := o.context - o.near, o.near]
        memory = torch.logspace(math.log10(pooled), math.log10(2), o.pools)
        decays = (-torch.arange(pooled).flip(0) / memory[:, None]).exp()
        self.register_buffer("decays", F.normalize(decays))

    def forward(self, words: Tensor) -> Tensor:
        far, near = words.split(self.parts, 1)
        e = torch.cat([self.decays @ far, near], 1).flatten(1)
        h = self.W(F.rms_norm(e, e.shape[1:], eps=1e-6))
        return self.dropout(F.gelu(F.rms_norm(h, h.shape[1:], eps=1e-6)))


class LSTM(nn.Module):
    """On PyTorch's fused LSTM, which has no recurrent dropout."""

    def __init__(self, o: argparse.Namespace) -> None:
        super().__init__()
        if o.layers > 1 or o.recurrent_dropout:
            raise SystemExit("The peer has one layer, and no recurrent dropout.")
        self.width, self.lstm = o.hidden, nn.LSTM(o.dim, o.hidden, batch_first=True)
        for weights in self.lstm.parameters():
            nn.init.normal_(weights, std=weights.shape[1] ** -0.5 if weights.ndim > 1 else 0)
        self.before, self.after = nn.Dropout(o.input_dropout), nn.Dropout(o.dropout)

    def forward(self, words: Tensor) -> Tensor:
        return self.after(self.lstm(self.before(words))[0])


class Block(nn.Module):
    def __init__(self, o: argparse.Namespace) -> None:
        super().__init__()
        self.QKV, self.O = dense(o.dim, 3 * o.dim, False), dense(o.dim, o.dim, scale=0)
        self.W1, self.W2 = dense(o.dim, o.hidden), dense(o.hidden, o.dim, scale=0)
        self.norms = nn.ModuleList(nn.RMSNorm(o.dim, 1e-6) for _ in range(2))
        self.dropout = nn.Dropout(o.dropout)

    def forward(self, h: Tensor, bias: Tensor) -> Tensor:
        each = self.QKV(self.norms[0](h)).unflatten(2, (3, bias.shape[1], -1))
        read = F.scaled_dot_product_attention(*each.permute(2, 0, 3, 1, 4), bias)
        h = h + self.dropout(self.O(read.transpose(1, 2).flatten(2)))
        return h + self.dropout(self.W2(F.gelu(self.W1(self.norms[1](h)))))


class Transformer(nn.Module):
    def __init__(self, o: argparse.Namespace) -> None:
        super().__init__()
        self.width, self.blocks = o.dim, nn.ModuleList(Block(o) for _ in range(o.layers))
        self.before, self.after = nn.Dropout(o.input_dropout), nn.Dropout(o.output_dropout)
        distance = torch.arange(o.context)[:, None] - torch.arange(o.context)
        slopes = torch.logspace(1, -5, o.heads, base=2)[None, :, None, None]
        self.register_buffer("bias", (-slopes * distance).masked_fill(distance < 0, -math.inf))

    def forward(self, words: Tensor) -> Tensor:
        h = self.before(words * math.sqrt(self.width))
        for block in self.blocks:
            h = block(h, self.bias)
        return self.after(h)


class LanguageModel(nn.Module):
    def __init__(self, counts: Tensor, o: argparse.Namespace) -> None:
        super().__init__()
        self.E = nn.Parameter(0.1 * torch.randn(len(counts) + 1, o.dim))
        self.encoder = {"nnlm": NNLM, "lstm": LSTM, "transformer": Transformer}[o.model](o)
        self.P, self.norm = dense(self.encoder.width, o.dim, False), nn.RMSNorm(o.dim, 1e-6)
        self.b2 = nn.Parameter(((counts + 1) / (counts + 1).sum()).log())

    def states(self, words: Tensor) -> Tensor:
        return self.norm(self.P(self.encoder(words)).float()).flatten(0, -2)

    def forward(self, context: Tensor, target: Tensor, drawn: Tensor, expected: Tensor) -> Tensor:
        """The sampled loss. One lookup serves all the rows, so the table gets one gradient."""
        target = target.flatten()
        ids = [context.flatten(), target.clamp(0), drawn]
        words, own, others = self.E.index_select(0, torch.cat(ids)).split([*map(len, ids)])
        h = self.states(words.unflatten(0, context.shape))
        own = (h * own).sum(1) + self.b2.index_select(0, ids[1])
        logits = F.linear(h, others, self.b2.index_select(0, drawn) - expected.log())
        rest = logits.masked_fill(drawn == target[:, None], -1e30).logsumexp(1)
        return (F.softplus(rest - own) * (target != UNSCORED)).mean()

    def summed_loss(self, context: Tensor, target: Tensor) -> Tensor:
        scored = target.flatten() != UNSCORED
        logits = F.linear(self.states(F.embedding(context, self.E))[scored], self.E[:-1], self.b2)
        return F.cross_entropy(logits, target.flatten()[scored], reduction="sum")


class Sampler:
    """The most frequent words, and evenly spaced draws from the rest."""

    def __init__(self, counts: Tensor, o: argparse.Namespace) -> None:
        self.exact, self.in_turn = int(o.samples * RECIPES[o.recipe]["exact"]), o.recipe == "tuned"
        weights = (counts[self.exact :].double() + 1) ** RECIPES[o.recipe]["power"]
        weights *= (o.samples - self.exact) / weights.sum()
        self.edges, self.points = weights.cumsum(0)[:-1], torch.arange(o.samples - self.exact)
        self.expected = torch.cat([torch.ones(self.exact), weights.float()])

    def __call__(self, step: int) -> tuple[Tensor, Tensor]:
        offset = step * (5**0.5 - 1) / 2 % 1 if self.in_turn else torch.rand(()).item()
        rare = self.exact + torch.searchsorted(self.edges, self.points.double() + offset)
        return (drawn := torch.cat([torch.arange(self.exact), rare])), self.expected[drawn]


def read(folder: Path, split: str) -> list[list[str]]:
    (path,) = folder.glob(f"*{split}*")
    return [
        [*line.split(), "</s>"] for line in path.read_text("utf-8").splitlines() if line.split()
    ]


def windows(lines: list[list[str]], ids: dict[str, int], width: int) -> tuple[Tensor, ...]:
    padding, unknown = [len(ids)] * width, ids["<unk>"]
    stream = [i for line in lines for i in padding + [ids.get(word, unknown) for word in line]]
    windows = torch.tensor(stream).unfold(0, width + 1, 1)
    windows = windows[windows[:, -1] != len(ids)]
    return windows[:, :-1], windows[:, -1]


def segments(
    lines: list[list[str]], ids: dict[str, int], length: int, stride: int
) -> tuple[Tensor, ...]:
    """A token counts in the first segment that holds it."""
    stream = [ids.get(word, ids["<unk>"]) for line in lines for word in line]
    padding = -(len(stream) - length) % stride if len(stream) > length else length - len(stream)
    context = torch.tensor([len(ids), *stream[:-1], *[len(ids)] * padding])
    target = torch.tensor(stream + [UNSCORED] * padding).unfold(0, length, stride).clone()
    target[1:, : length - stride] = UNSCORED
    return context.unfold(0, length, stride), target


@torch.inference_mode()
def perplexity(model: LanguageModel, context: Tensor, target: Tensor) -> float:
    model.eval()
    rows = max(512 // target[0].numel(), 1) * target.ndim
    batches = zip(context.split(rows), target.split(rows), strict=True)
    return math.exp(sum(model.summed_loss(*x) for x in batches) / (target != UNSCORED).sum())


def optimizer_of(model: LanguageModel, o: argparse.Namespace) -> torch.optim.Optimizer:
    recipe, network = RECIPES[o.recipe], [p for p in model.parameters() if p is not model.E]
    of_table, of_network = (o.learning_rate * rate for rate in recipe["rates"])
    groups = [
        {"params": [model.E], "lr": of_table},
        {"params": [p for p in network if p.ndim > 1]},
        {"params": [p for p in network if p.ndim == 1], "weight_decay": 0},
    ]
    betas = 0.9, recipe["b2"]
    return torch.optim.AdamW(groups, of_network, betas, recipe["eps"], o.weight_decay, fused=True)


def clock() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def train(o: argparse.Namespace) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    lines = read(o.data, "train")
    counted = Counter({"<unk>": 0})
    counted.update(word for line in lines for word in line)
    ids = {word: i for i, (word, _) in enumerate(counted.most_common())}
    if DEVICE != "cpu":  # as it slows every call a little
        torch.set_default_device(DEVICE)
    if o.model == "nnlm":
        context, target = windows(lines, ids, o.context)
        valid, rows = windows(read(o.data, "valid"), ids, o.context), o.batch_size
    elif o.across_lines:
        context, target = segments(lines, ids, o.context, o.context)
        valid = segments(read(o.data, "valid"), ids, o.context, o.context // 2)
        rows = max(o.batch_size // o.context, 1)
    else:
        raise SystemExit("The peer's sequence models read across lines.")

    counts = torch.tensor([counted[word] for word in ids], dtype=torch.float)
    o.samples = min(o.samples, len(counts))
    model, sampler = LanguageModel(counts, o), Sampler(counts, o)
    optimizer, steps = optimizer_of(model, o), o.epochs * math.ceil(len(target) / rows)
    falling = (1 - RECIPES[o.recipe]["held"]) * steps
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.03 * steps), 1, (steps - step) / falling)
    )
    loss_of = torch.compile(model, dynamic=False) if o.compile else model

    for epoch in range(1, o.epochs + 1):
        model.train()
        order = torch.randperm(len(target))
        batches = torch.cat([order, order[: -len(order) % rows]]).split(rows)  # of one shape
        cold = len(batches) // 10
        for number, batch in enumerate(batches):
            if number == cold:
                began = clock()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=o.precision == "bfloat16"):
                loss = loss_of(context[batch], target[batch], *sampler(schedule.last_epoch))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        speed = (len(batches) - cold) * target[batch].numel() / (clock() - began)
        line = {"epoch": epoch, "device": DEVICE, "tokens_per_second": speed}
        line["valid_perplexity"] = perplexity(model, *valid)
        print(json.dumps(line), flush=True)
        if line["valid_perplexity"] <= o.until:
            break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of plain text splits")
    parser.add_argument("--config", type=Path, required=True, help="of the run to match")
    parser.add_argument("--samples", type=int, required=True, help="as many as its head scores")
    parser.add_argument("--changes", type=json.loads, default={}, help="other settings, as JSON")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="bfloat16")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--until", type=float, default=0, help="stop at this validation perplexity")
    options = parser.parse_args()
    saved = json.loads(options.config.read_text())
    settings = saved["settings"] | vars(options) | options.changes
    train(argparse.Namespace(**settings, model=saved["model"]))
