"""The `Denoiser` interface: a network that predicts the tokens of an answer from the part that it is shown."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from mdm.problem.batch import Inputs
from mdm.problem.layout import Specification
from mdm.problem.part import Part
from mdm.system import UserError

# What one pass leaves to the next, such as a recurrent state or a key-value cache. It is None at first, and then a
# tensor, or dictionaries and tuples of tensors, each with one row for each row of the inputs. To start one row
# afresh, its part is set to zeros, so zeros should mean the same as None.
Carry = Any
Visit = Callable[[int, Tensor], Tensor]  # see `Denoiser.probe`


class Denoiser(nn.Module, Part):
    """Predicts every position's token. It is built from a layout's specification, and then its own options.

    The logits at a position are always for that position's token. So a causal network shifts its inputs itself.
    """

    is_causal: ClassVar[bool] = False  # true if a position's logits depend only on the tokens before it
    reads_hints: ClassVar[bool] = False  # true if it uses `inputs.hint`
    freezing_option: ClassVar[str | None] = None  # for a pretrained model: the option under which nothing trains
    expects_candidates = False  # true if its masking `shows_candidates`, so it has never been without them
    is_sharded = False  # true while each of its calls is a collective of several processes
    reads_device = False  # true if a pass waits for values from the device, which `trainer.replay` forbids
    expects_end = False  # true if, like BERT, it was pretrained only on texts that close with an end token

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        denoiser = super().__new__(cls)
        positional = zip(list(signature(cls.__init__).parameters)[2:], arguments[1:], strict=False)
        options.pop("specification", None)
        vars(denoiser)["_constructed_with"] = dict(positional, **options)  # so that a checkpoint can name its options
        return denoiser

    def __init__(self, specification: Specification) -> None:
        super().__init__()
        self.specification = specification

    @abstractmethod
    def forward(self, inputs: Inputs, window: slice) -> Tensor:
        """Float32 logits for the columns in `window`: (batch, columns, vocabulary size).

        The mask token lies beyond the vocabulary, so it is never predicted.
        """

    def advance(self, inputs: Inputs, carry: Carry) -> tuple[Tensor, Carry]:
        """Logits at every position, and what the next pass is to start from. By default nothing is carried."""
        return self(inputs, slice(0, inputs.tokens.shape[1])), carry

    @property
    def has_carry(self) -> bool:
        """Whether it defines `advance`. One that does not can spare the positions that nobody reads."""
        return type(self).advance is not Denoiser.advance

    def outputs(self, inputs: Inputs) -> dict[str, Tensor]:
        """By name, all that one pass gives at every position: the `logits`, and what any further heads say."""
        return {"logits": self(inputs, slice(0, inputs.tokens.shape[1]))}

    def add_hint(self, carry: Carry, hint: Tensor) -> Carry:
        """The carry for a pass that has a hint. Override it to hand the hint on there, instead of in the inputs."""
        if not self.reads_hints:
            name = type(self).__name__
            raise UserError(f"The denoiser {name} takes no hints. Use the denoiser looped, or the feedback `samples`.")
        return carry

    def logits_at(self, inputs: Inputs, positions: Tensor) -> Tensor:
        """Logits for each row's own `positions` (batch, count). Override it if that can save work in decoding."""
        return self(inputs, slice(0, inputs.tokens.shape[1])).take_along_dim(positions[..., None], dim=1)

    def probe(self, inputs: Inputs, visit: Visit) -> Tensor:
        """For the audit: logits at every position, from a pass that goes on with what `visit` returns.

        `visit(layer, hidden)` is handed the residual stream, (batch, length, width): as layer 0 the
        embeddings, and then the output of each block.
        """
        raise _not_exposed(self)

    def probe_from(self, inputs: Inputs, carry: Carry, visit: Visit) -> tuple[Tensor, Carry]:
        """What `advance` is to `forward`, this is to `probe`. A denoiser whose logits depend on its carry needs it."""
        if self.has_carry and not self.is_causal:
            raise UserError(f"An audit needs the layers of {type(self).__name__} under a carry. Give it `probe_from`.")
        return self.probe(inputs, visit), None

    def read_out(self, hidden: Tensor) -> Tensor:
        """For the audit: the logits that the head gives for the residual stream of any layer."""
        raise _not_exposed(self)

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon updates, if it is the optimiser. AdamW takes all the others."""
        return []


def device_of(denoiser: Denoiser) -> torch.device:
    return next(denoiser.parameters(), torch.empty(0)).device


def blocks_of(network: nn.Module) -> nn.ModuleList:
    """Its repeated layers: the list of modules that has the most weights."""
    lists = (module for module in network.modules() if isinstance(module, nn.ModuleList))
    return max(lists, key=lambda each: sum(map(torch.numel, each.parameters())), default=nn.ModuleList())


def _not_exposed(denoiser: Denoiser) -> UserError:
    return UserError(f"An audit needs the layers of {type(denoiser).__name__}. Give it `probe` and `read_out`.")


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
