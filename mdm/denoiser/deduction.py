"""What the masking and the decoder `deduce` share: a state is the set of tokens still possible at each position.

It is the lattice deduction of LDT (arXiv 2605.08605) and TRMP (arXiv 2610.18649). `alive` is that set, as
(batch, length, vocabulary). A position outside the answer has just its own token.
"""

import math

import torch
from torch import Tensor

from mdm.problem.batch import Inputs
from mdm.problem.noise import Noise

from .base import Denoiser
from .scores import gumbel

_STRUCK = -1e4  # the logit of a token that is no longer possible; finite, so that no gradient is NaN


def candidates_of(tokens: Tensor, mask_token: int) -> Tensor:
    """Under a mask every token is possible, and elsewhere the one that stands there."""
    return (tokens[..., None] == torch.arange(mask_token, device=tokens.device)) | (tokens == mask_token)[..., None]


def showing(inputs: Inputs, alive: Tensor) -> Inputs:
    """A position with one candidate shows it as its token, so a denoiser that reads no candidates can take part."""
    tokens = alive.byte().argmax(dim=-1).masked_fill(alive.sum(dim=-1) > 1, alive.shape[-1])
    return inputs._replace(tokens=tokens, candidates=alive)


def with_candidates(inputs: Inputs, denoiser: Denoiser) -> Inputs:
    """So that a model which was trained for a search also serves the decoders that strike nothing out."""
    if inputs.candidates is not None or not denoiser.expects_candidates:
        return inputs
    return inputs._replace(candidates=candidates_of(inputs.tokens, denoiser.specification.mask_token))


def among(alive: Tensor, logits: Tensor) -> Tensor:
    return logits[..., : alive.shape[-1]].masked_fill(~alive, _STRUCK)


def dead_end(logits: Tensor, maskable: Tensor) -> Tensor:
    """(batch,): the logit that the answer is no longer among the candidates, from logits `among` them.

    A softmax ignores how high a position's logits are together. That is free to say whether any of them fits, so
    the denoiser needs no further output: log mean over the positions of 1 / Σ exp(logit).
    """
    misfit = (-logits.logsumexp(dim=-1)).masked_fill(~maskable, _STRUCK)
    return misfit.logsumexp(dim=-1) - maskable.sum(dim=-1).clamp(min=1).log()


def struck(logits: Tensor, ratio: Tensor | float) -> Tensor:
    """The candidates that are left when those below this share of their position's top probability are struck out."""
    bar = ratio.log() if isinstance(ratio, Tensor) else math.log(ratio)
    return logits - logits.amax(dim=-1, keepdim=True) >= bar


def guessed(alive: Tensor, logits: Tensor, noise: Noise, temperature: float = 1.0) -> Tensor:
    """The state with one more position decided: a random open one, by a sample from its logits."""
    rows = torch.arange(len(alive), device=alive.device)
    position = noise.uniform("position", alive.shape[1]).masked_fill(alive.sum(dim=-1) == 1, -1).argmax(dim=-1)
    own = logits[rows, position]
    jitter = gumbel(noise, "token", own).clamp(min=_STRUCK)  # one draw in millions is infinite
    scores = (own + temperature * jitter).masked_fill(~alive[rows, position], -torch.inf)
    return alive.index_put((rows, position), candidates_of(scores.argmax(dim=-1), alive.shape[-1]))
