"""Training by replay: the whole step is recorded once, as a CUDA graph, and then run many times in a row.

A small model's step is hundreds of short kernels, and launching them takes longer than running them. A replay
launches them all at once. Other devices have no such graphs, and go through the same steps one by one.
"""

from collections.abc import Callable

import numpy as np
import torch

from mdm.data.training_set import TrainingSet
from mdm.training.step import Learner

LONGEST_STRETCH = 1000  # steps; signals are noticed only between two stretches
_WARM_UP = 3  # ordinary steps, which make the optimiser's state, the masking's rows and the libraries' own buffers

Step = Callable[[], object]


class Replayer:
    """Runs stretches of steps. The keys of a whole stretch go to the device first, and each step picks out its own."""

    def __init__(
        self, learner: Learner, training_set: TrainingSet, batch_size: int, rows: slice, gradient_clip: float
    ) -> None:
        self.learner, self.training_set, self.gradient_clip = learner, training_set, gradient_clip
        self.batch_size, self.rows, self.device = batch_size, rows, training_set.device
        self._keys = torch.zeros(LONGEST_STRETCH, rows.stop - rows.start, dtype=torch.long, device=self.device)
        self._first = torch.zeros_like(learner.step)  # of the stretch
        self._steps_done = 0
        self._replay: Step | None = None
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        learner.coverage.cluster.copy_from_first(learner.denoiser.state_dict().values())  # as DDP would
        if learner.ema is not None:
            learner.coverage.cluster.copy_from_first(learner.ema.state_dict().values())

    def run(self, steps: range) -> None:
        keys = np.stack([self.training_set.keys(step, self.batch_size)[self.rows] for step in steps])
        self._keys[: len(steps)].copy_(torch.from_numpy(keys))
        self._first.fill_(steps.start)
        for dropout_seed in keys[:, 0].tolist():
            if self._steps_done == _WARM_UP:
                self._replay = self._record()
            seed_dropout(dropout_seed, self.device)
            (self._replay or self._warm_up)()
            self._steps_done += 1

    def _step(self) -> None:
        keys = self._keys.index_select(0, (self.learner.step - self._first)[None])[0]
        self.learner.whole_step(self.training_set, keys, self.gradient_clip)

    def _warm_up(self) -> None:
        """On the stream that will record: autograd ties each weight's gradient to the stream that first made it."""
        if self._stream is None:
            return self._step()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._step()
        return torch.cuda.current_stream().wait_stream(self._stream)

    def _record(self) -> Step:
        """Recording runs nothing."""
        if self._stream is None:
            return self._step
        graph, groups = torch.cuda.CUDAGraph(), self.learner.optimizer.param_groups
        for group in groups:
            group["capturable"] = True
        # NCCL's watchdog calls CUDA from a thread of its own, which the default mode would take for a mistake.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._step()
        for group in groups:
            group["capturable"] = False  # or a checkpoint would insist on it, on any device
        return graph.replay


def seed_dropout(seed: int, device: torch.device) -> None:
    """Seeds only the generator in use: `torch.manual_seed` visits every back end, at a cost."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.get_device_module(device).manual_seed(seed)
