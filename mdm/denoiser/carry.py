"""Working with a denoiser's carry, whatever tensors it is made of."""

from collections.abc import Mapping

from torch import Tensor
from torch.utils._pytree import tree_map_only

from mdm.denoiser.base import Carry


def select_rows(carry: Carry, rows: Tensor) -> Carry:
    return tree_map_only(Tensor, lambda tensor: tensor[rows], carry)


def start_afresh(carry: Carry, rows: Tensor) -> Carry:
    """The carry with zeros in the rows where `rows` (batch,) is true, and without its gradient."""
    return tree_map_only(Tensor, lambda t: t.detach().masked_fill(rows.view(-1, *[1] * (t.ndim - 1)), 0), carry)


def flatten_carry(carry: Carry, name: str) -> dict[str, Tensor]:
    """For a checkpoint: each tensor under its path, such as `carry/state` or `carry/#0/keys`."""
    if carry is None or isinstance(carry, Tensor):
        return {} if carry is None else {name: carry}
    parts = carry.items() if isinstance(carry, Mapping) else ((f"#{i}", part) for i, part in enumerate(carry))
    return {path: tensor for key, part in parts for path, tensor in flatten_carry(part, f"{name}/{key}").items()}


def unflatten_carry(tensors: Mapping[str, Tensor], name: str) -> Carry:
    keys = dict.fromkeys(path.removeprefix(f"{name}/").split("/")[0] for path in tensors if path.startswith(f"{name}/"))
    if not keys:
        return tensors.get(name)
    parts = {key: unflatten_carry(tensors, f"{name}/{key}") for key in keys}
    return tuple(parts.values()) if "#0" in parts else parts
