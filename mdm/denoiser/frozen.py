"""Weights that do not train: adapters beside them, and checkpoints and averages without them."""

from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mdm.system.errors import UserError

ModuleT = TypeVar("ModuleT", bound=nn.Module)
_FINGERPRINT = "frozen_fingerprint"


def add_adapters(network: Any, rank: int) -> None:
    try:
        import peft
    except ImportError:
        raise UserError("--denoiser.lora_rank needs the extra: pip install '.[transformers]'") from None
    peft.inject_adapter_in_model(peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"), network)
    for weight in network.parameters():
        weight.data = weight.data.float() if weight.requires_grad else weight.data


def leave_out_frozen_weights(module: nn.Module, source: str) -> None:
    """The module's state then holds, in their place, a few values of each, by which other weights are noticed."""
    frozen = {name: each for name, each in module.named_parameters(remove_duplicate=False) if not each.requires_grad}
    samples = [weight.detach().flatten()[:: weight.numel() // 4 + 1] for weight in frozen.values()]
    fingerprint = torch.cat([sample.bfloat16() for sample in samples])
    module.register_state_dict_post_hook(partial(_after_saving, set(frozen), fingerprint))
    module.register_load_state_dict_pre_hook(partial(_before_loading, set(frozen), fingerprint, source))


def copy_sharing_frozen(module: ModuleT) -> ModuleT:
    """A copy, such as a moving average, that has its own weights only where they train."""
    return deepcopy(module, {id(weight): weight for weight in module.parameters() if not weight.requires_grad})


def _after_saving(
    frozen: set[str], fingerprint: Tensor, module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    for name in frozen:
        del state[prefix + name]
    state[prefix + _FINGERPRINT] = fingerprint


def _before_loading(
    frozen: set[str], fingerprint: Tensor, source: str, module: nn.Module, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    if not torch.equal(state.pop(prefix + _FINGERPRINT, fingerprint).cpu(), fingerprint):
        raise UserError(
            f"The weights of {source} are not those that this run was made with. Put the earlier ones back."
        )
    own = dict(module.named_parameters(remove_duplicate=False))
    for name in frozen:
        state.setdefault(prefix + name, own[name])  # copying a tensor onto itself costs nothing
