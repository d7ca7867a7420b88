"""Finds a Hugging Face model's blocks and its logit lens, and checks that the lens is the model's own."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from mdm.system import UserError, quote


@torch.no_grad()
def lens_of(name: str, model: Any, blocks: nn.ModuleList, sample: Tensor) -> Callable[[Tensor], Tensor]:
    """The modules that the model calls after its last block, in their order: a norm, perhaps a projection, the head.

    `sample` is (1, length) token ids. A model may still scale or cap its logits, which keeps their order.
    """
    if not blocks:
        raise _refusal(name, model, "its blocks cannot be found")
    last_output: list[Tensor] = []
    tail: list[nn.Module] = []

    def after_blocks(module: nn.Module, inputs: Any, output: Any) -> None:
        last_output[:] = [output[0] if isinstance(output, tuple) else output]
        tail.clear()

    with ExitStack() as hooks:
        for module in (module for module in model.modules() if not any(module.children())):
            hooks.enter_context(module.register_forward_hook(lambda called, *_: tail.append(called)))
        hooks.enter_context(blocks[-1].register_forward_hook(after_blocks))
        logits = model(input_ids=sample).logits.float()
    if not last_output or last_output[0].shape[:-1] != sample.shape:
        raise _refusal(name, model, "its blocks do not pass on one vector for each token")
    lens = nn.Sequential(*tail)
    try:
        through_lens = lens(last_output[0]).float()
    except (RuntimeError, TypeError):
        through_lens = last_output[0]
    if through_lens.shape != logits.shape or not _in_the_same_order(through_lens, logits):
        raise _refusal(name, model, "the lens of its last layer does not give its own logits")
    return lens


@torch.no_grad()
def ignores_padding(model: Any, sample: Tensor, pad_token: int) -> bool:
    """Whether a problem's logits are the same in a padded batch. A recurrent model may read the padding as text."""
    twice = sample.repeat(1, 2)
    padded = torch.cat([nn.functional.pad(sample, (sample.shape[1], 0), value=pad_token), twice])
    seen = torch.cat([nn.functional.pad(torch.ones_like(sample), (sample.shape[1], 0)), torch.ones_like(twice)])
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True, "pad_token_id": pad_token}
    alone, together = (
        torch.stack(model.generate(input_ids=ids, attention_mask=mask, **options).logits)[:, 0].float()
        for ids, mask in ((sample, torch.ones_like(sample)), (padded, seen))
    )
    tolerance = 1e-4 if model.dtype == torch.float32 else 0.05
    return bool((alone - together).abs().max() <= tolerance * alone.abs().max())


def _in_the_same_order(ours: Tensor, theirs: Tensor) -> bool:
    in_our_order = theirs.gather(-1, ours.argsort(dim=-1))
    return bool((in_our_order.cummax(dim=-1).values - in_our_order).max() <= 1e-4 * theirs.abs().max())


def _refusal(name: str, model: Any, cause: str) -> UserError:
    return UserError(f"{quote(name, 200)} ({type(model).__name__}) cannot be audited: {cause}.")
