"""Loads the network of the denoiser `pretrained`.

LLaDA and Dream bring their own code, which was written for transformers 4. Under 5 their `from_pretrained` fails, or
leaves Dream's rotary frequencies unset. So their classes are built directly, and handed the stored weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import safetensors.torch
import torch
from torch import Tensor, nn

from mdm.system import trusts_remote_code
from mdm.system.hub import files_of, loading, require_all_weights

OWN_CODE = ("llada", "dream")


def load_config(name: str, revision: str | None) -> Any:
    with loading(name, "masked language model") as transformers:
        return transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=trusts_remote_code())


def load_network(name: str, revision: str | None, convention: str, dtype: torch.dtype | None) -> Any:
    """Without `dtype`, the weights keep the type in which they are stored."""
    config, source = load_config(name, revision), {"revision": revision, "trust_remote_code": trusts_remote_code()}
    with loading(name, "masked language model") as transformers:
        if convention not in OWN_CODE:
            loader = transformers.AutoModelForMaskedLM
            # Kernels from the Hub are code, which transformers would download and run on a GPU without asking.
            options = {"dtype": dtype or "auto", "use_kernels": False, "output_loading_info": True}
            network, info = loader.from_pretrained(name, **options, **source)
            require_all_weights(info)
            return network
        config.use_cache = False
        with _as_in_version_4():
            network = _own_class(name, revision, config)(config)
        stored = {key: nn.Parameter(value.to(dtype or value.dtype)) for key, value in _stored_weights(name, revision)}
        weights = dict(network.named_parameters(remove_duplicate=False))
        by_identity = {id(weights[key]): value for key, value in stored.items() if key in weights}
        stored |= {key: by_identity[id(own)] for key, own in weights.items() if id(own) in by_identity}  # tied ones
        require_all_weights({"missing_keys": network.load_state_dict(stored, strict=False, assign=True).missing_keys})
        return network


def _own_class(name: str, revision: str | None, config: Any) -> Any:
    from transformers.dynamic_module_utils import get_class_from_dynamic_module

    if "AutoModel" not in getattr(config, "auto_map", {}):
        raise ValueError("its config names no code of its own, as LLaDA's and Dream's do.")
    if not trusts_remote_code():
        raise PermissionError("trust_remote_code")
    return get_class_from_dynamic_module(config.auto_map["AutoModel"], name, revision=revision)


def _stored_weights(name: str, revision: str | None) -> Iterator[tuple[str, Tensor]]:
    for file, path in files_of(name, revision, with_weights=True).items():
        if file.endswith(".safetensors"):
            yield from safetensors.torch.load_file(path).items()


@contextmanager
def _as_in_version_4() -> Iterator[None]:
    """Also leaves the new weights untouched, so that they take no memory before the stored ones replace them."""
    from transformers.initialization import no_init_weights
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    with (
        patch.dict(ROPE_INIT_FUNCTIONS, default=_plain_rotary_frequencies),
        patch("torch.backends.cuda.enable_mem_efficient_sdp"),  # LLaDA would turn that off for the whole process
        no_init_weights(),
    ):
        yield


def _plain_rotary_frequencies(config: Any, device: torch.device | None = None) -> tuple[Tensor, float]:
    """θ^(−2i/d) for each pair of a head's d channels, and no scaling of the attention."""
    width = config.hidden_size // config.num_attention_heads
    base = getattr(config, "rope_theta", None) or config.rope_parameters["rope_theta"]
    return 1 / base ** (torch.arange(0, width, 2, device=device).float() / width), 1.0
