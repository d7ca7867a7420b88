"""The `Network`: the denoiser as a decoder is handed it. It counts what it computes, and keeps the carry."""

import torch
from torch import Tensor

from mdm.denoiser.base import Carry, Predict
from mdm.denoiser.calling import Predictor
from mdm.denoiser.carry import select_rows
from mdm.problem.batch import Inputs


class Network:
    """Call it with inputs to get logits: (rows, length, vocabulary).

    Every row that it computes is one pass. If the rows are not the state's problems, one each and in order,
    say whose they are: `problems` (rows,) holds indices into the state. Otherwise the problems share them equally.
    """

    def __init__(self, predict: Predict, problems: int, device: torch.device) -> None:
        self._predict = predict
        self._carry: Carry = None
        self.unfinished = torch.arange(problems, device=device)  # the rows of the batch that the state holds
        self.passes = torch.zeros(problems, device=device)
        self.calls = 0

    def __call__(self, inputs: Inputs, *, problems: Tensor | None = None) -> Tensor:
        """A call for the state's own problems goes on from the carry of the last such call. Others start afresh."""
        if problems is not None or len(inputs.tokens) != len(self.unfinished):
            return self.advance(inputs, None, problems=problems)[0]
        logits, self._carry = self.advance(inputs, self._carry)
        return logits

    def advance(
        self, inputs: Inputs, carry: Carry, *, problems: Tensor | None = None, hint: Tensor | None = None
    ) -> tuple[Tensor, Carry]:
        """For a decoder that keeps the carry itself, in its moves' `memory`."""
        self.calls += 1
        if problems is None:
            self.passes[self.unfinished] += len(inputs.tokens) / len(self.unfinished)
        else:
            self.passes[self.unfinished] += problems.bincount(minlength=len(self.unfinished))
        if isinstance(self._predict, Predictor):
            return self._predict.advance(inputs, carry, hint)
        return self._predict(inputs), carry

    def keep(self, running: Tensor) -> None:
        """The decoding loop drops the problems that are not `running`."""
        self.unfinished, self._carry = self.unfinished[running], select_rows(self._carry, running)
