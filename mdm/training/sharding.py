"""FSDP: each process keeps a part of every weight, of its gradient and of its optimiser state.

A block's weights are gathered while it computes. Checkpoints hold whole tensors, so any run opens them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from lightning.pytorch.strategies import ModelParallelStrategy, Strategy
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from mdm.denoiser.base import Denoiser, blocks_of
from mdm.system import AnyDict, AnyMapping

T = TypeVar("T")


class ShardedDenoiser(nn.Module):
    """Shards a denoiser in place. All that uses its weights runs inside a call of this, or inside `gathered`."""

    def __init__(self, denoiser: Denoiser, mesh: DeviceMesh) -> None:
        super().__init__()
        self.denoiser, denoiser.is_sharded = denoiser, True
        for block in blocks_of(denoiser):
            fully_shard(block, mesh=mesh)
        fully_shard(self, mesh=mesh)

    def forward(self, compute: Callable[[], T]) -> T:
        return compute()

    @contextmanager
    def gathered(self) -> Iterator[None]:
        """Every process has all the weights for a while, so that each can decode for as long as it needs."""
        parts = [module for module in self.modules() if isinstance(module, FSDPModule)]
        self(lambda: None)  # the first call must be the outermost module's
        for part in parts:
            part.set_reshard_after_forward(False, recurse=False)
            part.unshard()
        self.denoiser.is_sharded = False
        yield
        self.denoiser.is_sharded = True
        for part in parts:
            part.set_reshard_after_forward(part is not parts[0], recurse=False)
            part.reshard()
        self(lambda: None)  # FSDP prefetches from a list of the passes so far, which differs between the processes


class ShardedStrategy(ModelParallelStrategy):
    """Lightning's strategy for `fully_shard`, with checkpoints that are those of any other strategy."""

    def __init__(self, processes: int) -> None:
        super().__init__(data_parallel_size=processes, tensor_parallel_size=1, save_distributed_checkpoint=False)

    save_checkpoint = Strategy.save_checkpoint
    load_checkpoint = Strategy.load_checkpoint

    restore_checkpoint_after_setup = False
    lightning_restore_optimizer = True

    def lightning_module_state_dict(self) -> AnyDict:
        return self._whole(Strategy.lightning_module_state_dict(self))

    def optimizer_state(self, optimizer: Optimizer) -> AnyDict:
        return self._whole(Strategy.optimizer_state(self, optimizer))

    def load_model_state_dict(self, checkpoint: AnyMapping, strict: bool = True) -> None:
        assert self.lightning_module is not None
        own = self.lightning_module.state_dict()
        state = {name: _sharded_like(own.get(name), value) for name, value in checkpoint["state_dict"].items()}
        self.lightning_module.load_state_dict(state, strict=strict)

    def load_optimizer_state_dict(self, checkpoint: AnyMapping) -> None:
        (optimizer,), (stored,) = self.optimizers, checkpoint["optimizer_states"]
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        state = {
            index: {name: _sharded_like(weights[index], value) for name, value in values.items()}
            for index, values in stored["state"].items()
        }
        optimizer.load_state_dict(stored | {"state": state})

    def _whole(self, state: AnyDict) -> AnyDict:
        """One tensor at a time is gathered, and only the first process, which writes the file, keeps it."""

        def gather(part: DTensor) -> Tensor | None:
            whole = part.full_tensor()
            return whole.cpu() if self.is_global_zero else None

        return tree_map_only(DTensor, gather, state)


def own_part(weight: Tensor) -> Tensor:
    return weight.to_local() if isinstance(weight, DTensor) else weight


def _sharded_like(own: Tensor | None, whole: Tensor) -> Tensor:
    if not isinstance(own, DTensor) or own.shape != whole.shape:  # an optimiser's `step` is a scalar
        return whole
    return distribute_tensor(whole, own.device_mesh, own.placements, src_data_rank=None)
