"""How sure a prediction is. Each score maps logits (..., vocabulary) to (...), higher when surer.

In float32 a top-1 probability rounds to 1.0 long before the logits stop differing. Positions would
tie, and the leftmost would win: an order that the model never had. So each score is a monotone
transform of its namesake that stays apart there.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import softplus

from mdm.problem.noise import Noise
from mdm.system import UnfitDecoder


def log_odds(logits: Tensor) -> Tensor:
    """log(p / (1 - p)) for the top-1 probability p."""
    return -_rivals(logits).logsumexp(dim=-1)


def rounded_probability(logits: Tensor) -> Tensor:
    """The exception: the top-1 probability itself, with those ties, as *The Confidence Shortcut* ranks by it."""
    return logits.softmax(dim=-1).amax(dim=-1)


def margin(logits: Tensor) -> Tensor:
    """-log(1 - (p₁ - p₂)) for the two highest probabilities."""
    rivals = _rivals(logits)
    rest = rivals.logsumexp(dim=-1)
    return softplus(rest) - torch.logaddexp(rest, rivals.amax(dim=-1))


def certainty(logits: Tensor) -> Tensor:
    """Minus the entropy. The top token's log-probability is computed so that it never rounds to 0."""
    rivals = _rivals(logits)
    top = -softplus(rivals.logsumexp(dim=-1))
    return top.exp() * top - torch.special.entr((rivals + top[..., None]).exp()).sum(dim=-1)


SCORES = {
    "probability": log_odds,
    "logit": lambda logits: logits.amax(dim=-1),
    "margin": margin,
    "entropy": certainty,
    "rounded_probability": rounded_probability,
}


def quality_of(outputs: Mapping[str, Tensor]) -> Tensor:
    """(batch, length), from `Denoiser.outputs`: the logit that the token at a position is right."""
    if "quality" not in outputs:
        raise UnfitDecoder(
            "PRISM needs a model with a quality head. Tune it: mdm train --init-from RUN --masking prism"
        )
    return outputs["quality"]


def rank_among_masked(scores: Tensor, masked: Tensor) -> Tensor:
    """(batch, length): 0 for a row's masked position of highest score, 1 for the next; the unmasked ones come last."""
    order = scores.masked_fill(~masked, -torch.inf).argsort(dim=-1, descending=True, stable=True)
    return order.argsort(dim=-1)


def log_probs_of(logits: Tensor, tokens: Tensor) -> Tensor:
    """(batch, length): the log-probability of each position's token."""
    return logits.log_softmax(dim=-1).gather(-1, tokens[..., None])[..., 0]


def gumbel(noise: Noise, purpose: str, like: Tensor) -> Tensor:
    """Gumbel noise of that shape. The argmax of logits plus this is a sample from them."""
    return -torch.log(-torch.log(noise.uniform(purpose, like[0].numel()).view(like.shape)))


def nucleus(logits: Tensor, top_p: float) -> Tensor:
    """The logits of the fewest tokens whose probabilities reach `top_p`, and -inf for the rest."""
    if top_p == 1:
        return logits
    probabilities, order = logits.softmax(dim=-1).sort(dim=-1, descending=True, stable=True)
    is_beyond = probabilities.cumsum(dim=-1) - probabilities >= top_p
    return logits.masked_fill(is_beyond.scatter(-1, order, is_beyond), -torch.inf)


def doubtful_samples(logits: Tensor, noise: Noise, purpose: str, mask_token: int) -> Tensor:
    """(batch, length): a sample for each position, which is kept with its own probability and else is the mask."""
    samples = (logits + gumbel(noise, f"sample {purpose}", logits)).argmax(dim=-1)
    kept = noise.uniform(f"keep {purpose}", samples.shape[1]) < log_probs_of(logits, samples).exp()
    return samples.masked_fill(~kept, mask_token)


def _rivals(logits: Tensor) -> Tensor:
    """The logits less the top one, which itself becomes -inf."""
    top, index = logits.max(dim=-1, keepdim=True)
    return (logits - top).scatter(-1, index, -torch.inf)
