"""Weights that do not train: adapters beside them, and checkpoints and averages without them."""

from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mdm.system import AnyDict, UserError, allows_changes

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def add_adapters(network: Any, rank: int) -> None:
    try:
        import peft
    except ImportError:
        raise UserError("--denoiser.lora_rank needs the extra: pip install '.[transformers]'") from None
    peft.inject_adapter_in_model(peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"), network)
    for weight in network.parameters():
        weight.data = weight.data.float() if weight.requires_grad else weight.data


def leave_out_frozen_weights(module: Any) -> None:
    """Keeps them out of the module's state. A run's provenance has a hash of the files that they come from."""
    weights = module.named_parameters(remove_duplicate=False)
    module._left_out = [name for name, weight in weights if not weight.requires_grad]
    module.register_state_dict_post_hook(_after_saving)
    module.register_load_state_dict_pre_hook(_before_loading)


def copy_sharing_frozen(module: ModuleT) -> ModuleT:
    """A copy, such as a moving average, that has its own weights only where they train."""
    return deepcopy(module, {id(weight): weight for weight in module.parameters() if not weight.requires_grad})


def _after_saving(module: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name in module._left_out:
        del state[prefix + name]


def _before_loading(module: Any, state: AnyDict, prefix: str, *_: Any) -> None:
    own = dict(module.named_parameters(remove_duplicate=False))
    for name in module._left_out:
        state.setdefault(prefix + name, own[name])  # copying a tensor onto itself costs nothing
    if (stored := state.pop(f"{prefix}frozen_fingerprint", None)) is not None:  # format 2 has this, and no hash
        samples = [own[name].flatten()[:: own[name].numel() // 4 + 1].bfloat16() for name in module._left_out]
        if not (torch.equal(stored.cpu(), torch.cat(samples).cpu()) or allows_changes()):
            raise UserError("The base model's weights are not those that this run was made with. Put those back.")
