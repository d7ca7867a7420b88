"""Training by replay: the whole step is captured once as a CUDA graph, which every later batch runs again.

A small model's step is hundreds of short kernels, and launching them takes longer than running them. A replay
launches them all at once. Other devices have no such graphs, and run the same function each time.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from mdm.data.training_set import StepBatch
from mdm.masking.base import Masking
from mdm.problem.noise import Noise

_WARM_UP = 3  # ordinary steps, which make the optimiser's state, the masking's rows and the libraries' own buffers


class ReplayedStep:
    """A graph reads and writes fixed memory, so each batch's keys and the masking's rows are copied into place."""

    def __init__(self, step: Callable[[StepBatch], Tensor], optimizer: torch.optim.Optimizer, masking: Masking) -> None:
        self.step, self.optimizer, self.masking = step, optimizer, masking
        self._steps_done = 0
        self._replay: Callable[[], Tensor] | None = None

    def __call__(self, batch: StepBatch) -> Tensor:
        if self._steps_done == 0:
            self._source, self._keys = batch.source, batch.noise.keys.clone()
            self._stream = torch.cuda.Stream(self._keys.device) if self._keys.is_cuda else None
        self._keys.copy_(batch.noise.keys)
        if self._steps_done == _WARM_UP:
            self._replay = self._capture()
        self._steps_done += 1
        return (self._replay or self._warm_up)()

    def _step_in_place(self) -> Tensor:
        before = dict(self.masking.state_dict())
        loss = self.step(StepBatch(self._source, 0, Noise(self._keys), 0))
        if before:
            after = {name: value.clone() for name, value in self.masking.state_dict().items()}
            self.masking.load_state_dict({name: before[name].copy_(value) for name, value in after.items()})
        return loss

    def _warm_up(self) -> Tensor:
        """On the stream that will capture: autograd ties each weight's gradient to the stream that first made it."""
        if self._stream is None:
            return self._step_in_place()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._step_in_place()
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _capture(self) -> Callable[[], Tensor]:
        """Captures the step as a CUDA graph without executing it."""
        if self._stream is None:
            return self._step_in_place
        graph = torch.cuda.CUDAGraph()
        for group in self.optimizer.param_groups:
            group["capturable"] = True
        with torch.cuda.graph(graph, stream=self._stream):
            loss = self._step_in_place()
        for group in self.optimizer.param_groups:
            group["capturable"] = False  # or a checkpoint would insist on it, on any device

        def replay() -> Tensor:
            graph.replay()
            return loss

        return replay
