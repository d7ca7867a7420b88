"""The experiment of "The Confidence Shortcut" (Kim and No, arXiv 2605.29123), in plain PyTorch. It needs no mdm.

    python examples/minimal.py --masking puma                       # the paper's size, for a GPU
    python examples/minimal.py --digits 4 --steps 3000 --batch 64   # a first try, on a laptop

A sum is the sequence `0958+0047=01005`. Training hides some digits of the answer, and the network learns to fill them
in. Decoding starts with all of them hidden, and fills in one at a time. The test sums have a long carry chain: a run of
columns that add up to 9, so that each digit of the answer waits for the one to its right.
"""

import argparse
import math
from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

PLUS, EQUALS, PAD, MASK = 10, 11, 12, 13  # the tokens after the ten digits

# The sums


def sums(count: int, digits: int, chain: int = 0) -> tuple[Tensor, Tensor]:
    """Prompts (count, 2 · digits + 2) and answers (count, digits + 1). With `chain`, each has one of that length."""
    top, bottom = torch.randint(10, (2, count, digits))
    top[:, 0], bottom[:, 0] = torch.randint(1, 10, (2, count))
    if chain:
        start = torch.randint(1, digits - chain + 1, (count, 1))
        in_chain = (torch.arange(digits) >= start) & (torch.arange(digits) < start + chain)
        not_nine = torch.where(top + bottom == 9, bottom % 9 + 1, bottom)
        bottom = torch.where(in_chain, 9 - top, not_nine)
    answers, carry = torch.zeros(count, digits + 1, dtype=torch.long), 0
    for column in reversed(range(digits)):
        total = top[:, column] + bottom[:, column] + carry
        answers[:, column + 1], carry = total % 10, total // 10
    answers[:, 0] = carry
    return torch.cat([top, torch.full((count, 1), PLUS), bottom, torch.full((count, 1), EQUALS)], dim=1), answers


# The network: a transformer in which every position sees every other


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 3 * width), nn.Linear(3 * width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden: Tensor) -> Tensor:
        normed = self.attention_norm(hidden)
        query, key, value = (
            layer(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = scaled_dot_product_attention(query, key, value, dropout_p=self.dropout.p * self.training)
        hidden = hidden + self.dropout(self.mix(attended.transpose(1, 2).flatten(2)))
        return hidden + self.dropout(self.down(gelu(self.up(self.norm(hidden)))))


class Network(nn.Module):
    def __init__(self, digits: int, width: int = 128, layers: int = 2, heads: int = 2, dropout: float = 0.1) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(MASK + 1, width), nn.Embedding(3 * digits + 3, width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.Sequential(*(Block(width, heads, dropout) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def forward(self, prompts: Tensor, written: Tensor) -> Tensor:
        """The logits of every token at each position of the answer: (batch, digits + 1, tokens)."""
        hidden = self.dropout(self.tokens(torch.cat([prompts, written], dim=1)) + self.positions.weight)
        return self.norm(self.blocks(hidden)[:, prompts.shape[1] :]) @ self.tokens.weight.T


# The maskings. M is the set of hidden positions, and ℓᵢ = −log p(the right digit at i).


def uniform_masks(answers: Tensor) -> Tensor:
    """Draw t ~ U(0, 1), and hide each position with probability t, but at least one."""
    draws = torch.rand(answers.shape, device=answers.device)
    return (draws < torch.rand_like(draws[:, :1])) | (draws == draws.amin(dim=1, keepdim=True))


def loss_of(logits: Tensor, answers: Tensor, masked: Tensor, alpha: float = 0) -> Tensor:
    """loss = Σ (1 + α wᵢ) ℓᵢ / |M|, where w = softmax(−ℓ) over M has no gradient.

    α = 0 is the loss of uniform masking and of PUMA. PAPL has α = 1, which favours the positions that are already easy.
    """
    losses = -logits.log_softmax(dim=-1).gather(-1, answers[..., None])[..., 0]
    planner = (-losses.detach()).masked_fill(~masked, -torch.inf).softmax(dim=1)
    return (((1 + alpha * planner) * losses * masked).sum(dim=1) / masked.sum(dim=1)).mean()


def puma_reveal(logits: Tensor, masked: Tensor, stages_left: Tensor) -> Tensor:
    """PUMA keeps a sum from step to step, and reveals its right digits in the order of the network's own confidence.

    It reveals the ⌈|M| / stages left⌉ surest positions, and all with a probability above 0.9. The rest stays hidden.
    """
    sureness = logits[..., :MASK].double().softmax(dim=-1).amax(dim=-1).masked_fill(~masked, -1)
    rank = sureness.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    quota = (masked.sum(dim=1) / stages_left.clamp(min=1)).ceil()
    return masked & (rank >= quota[:, None]) & (sureness <= 0.9)


# The decoders. Each gives the positions a priority, and the hidden one with the highest is filled next.

DECODERS: dict[str, Callable[[Tensor], Tensor]] = {
    # The highest logit: what the network is surest of, whether or not the carry into it is known.
    "confidence": lambda logits: logits.amax(dim=-1),
    # From the right, as at school: each digit after the one that it depends on.
    "oracle": lambda logits: torch.ones_like(logits[..., 0]).cumsum(dim=1),
    "random": lambda logits: torch.rand_like(logits[..., 0]),
}


@torch.no_grad()
def decode(network: Network, prompts: Tensor, decoder: str) -> Tensor:
    written = torch.full((len(prompts), prompts.shape[1] // 2), MASK, device=prompts.device)
    for _ in range(written.shape[1]):
        logits = network(prompts, written)[..., :MASK]
        position = DECODERS[decoder](logits).masked_fill(written != MASK, -torch.inf).argmax(dim=1, keepdim=True)
        written = written.scatter(1, position, logits.argmax(dim=-1).gather(1, position))
    return written


# The experiment


def train(masking: str, digits: int, steps: int, batch: int, device: str) -> Network:
    """Returns the moving average of the weights. The warm-up, the average and PUMA's stages scale with the steps."""
    all_prompts, all_answers = (each.to(device) for each in sums(20_000, digits))
    network = Network(digits).to(device)
    average = deepcopy(network).requires_grad_(False).eval()
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=0.1)
    rows = torch.zeros(batch, dtype=torch.long, device=device)
    masked = torch.zeros(batch, digits + 1, dtype=torch.bool, device=device)
    stage = torch.zeros_like(rows)
    for step in range(steps):
        done = step / steps
        optimizer.param_groups[0]["lr"] = min(150 * done, 1) * (5.5e-4 + 4.5e-4 * math.cos(math.pi * done))
        fresh = torch.randint_like(rows, len(all_answers))
        if masking == "puma":  # only a sum that is wholly revealed makes way for a new one
            is_over = ~masked.any(dim=1)
            rows, masked, stage = fresh.where(is_over, rows), masked | is_over[:, None], stage * ~is_over
        else:
            rows, masked = fresh, uniform_masks(all_answers[fresh])
        answers = all_answers[rows]
        logits = network(all_prompts[rows], answers.masked_fill(masked, MASK))
        loss = loss_of(logits, answers, masked, alpha=float(masking == "papl"))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        for own, weight in zip(average.parameters(), network.parameters(), strict=True):
            own.lerp_(weight.detach(), min(30 / steps, 1))
        if masking == "puma":
            stages = min(3 + 3 * int(12 * done), 16)
            masked, stage = puma_reveal(logits.detach(), masked, stages - stage), stage + 1
        if step % max(steps // 10, 1) == 0:
            print(f"step {step:,}: loss {loss.item():.4f}", flush=True)
    return average


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--masking", choices=["uniform", "papl", "puma"], default="uniform")
    for name, default in {"digits": 32, "steps": 300_000, "batch": 256, "seed": 41}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(options.seed)
    network = train(options.masking, options.digits, options.steps, options.batch, device)
    chain = options.digits * 7 // 8
    for name, length in (("natural sums", 0), (f"chains of {chain}", chain)):
        prompts, answers = (each.to(device) for each in sums(500, options.digits, length))
        for decoder in DECODERS:
            solved = (decode(network, prompts, decoder) == answers).all(dim=1).float().mean()
            print(f"{name}, by {decoder}: {solved:.1%}")


if __name__ == "__main__":
    main()
