"""The `Network`: the denoiser as a decoder is handed it. It counts what it computes, and keeps the carry."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mdm.denoiser.base import Carry, select_rows
from mdm.denoiser.calling import Predictor
from mdm.problem.batch import Inputs
from mdm.system import UserError

from .state import DecodingState


@dataclass
class Network:
    """Call it with inputs to get logits: (rows, length, vocabulary).

    Every row that it computes is one pass. If the rows are not the state's problems, one each and in order,
    say whose they are: `problems` (rows,) holds indices into the state.
    """

    predictor: Predictor
    passes: Tensor  # (batch,): of the whole batch, and shared by all the networks that `select` makes
    rows: Tensor  # for each of the state's problems, its row of that batch
    on_call: Callable[[], None]  # so that a long decoding can show that it goes on
    endings: Tensor  # the tokens that end an answer, or follow its end
    fillers: Tensor  # those that follow it, in turn, if they may be written at once
    highest: Tensor  # the highest logit so far, which shows whether all were finite
    counted: Tensor  # for each of the state's problems, whether its passes count: it has not stopped
    carry: Carry = None

    @classmethod
    def of(cls, predictor: Predictor, state: DecodingState, on_call: Callable[[], None] = lambda: None) -> "Network":
        """A network for the state's problems, which has made no pass yet."""
        rows = torch.arange(len(state.masked), device=state.masked.device)
        specification = predictor.denoiser.specification
        endings, fillers = map(rows.new_tensor, (specification.endings, specification.fillers))
        return cls(
            predictor,
            torch.zeros_like(rows),
            rows,
            on_call,
            endings,
            fillers,
            torch.zeros((), device=rows.device),
            rows >= 0,
        )

    def __call__(self, inputs: Inputs, *, problems: Tensor | None = None) -> Tensor:
        """A call for the state's own problems goes on from the carry of the last such call. Others start afresh."""
        if problems is not None:
            self._count(problems, inputs)
            return self._noted(self.predictor(inputs))
        logits, self.carry = self.advance(inputs, self.carry)
        return logits

    def advance(
        self, inputs: Inputs, carry: Carry, *, problems: Tensor | None = None, hint: Tensor | None = None
    ) -> tuple[Tensor, Carry]:
        """For a decoder that keeps the carry itself, in its moves' `memory`."""
        self._count(slice(None) if problems is None else problems, inputs)
        logits, carry = self.predictor.advance(inputs, carry, hint)
        return self._noted(logits), carry

    def outputs(self, inputs: Inputs) -> dict[str, Tensor]:
        """One pass for the state's own problems, with what the denoiser's further heads say: see `Denoiser.outputs`."""
        self._count(slice(None), inputs)
        outputs = self.predictor.outputs(inputs)
        self._noted(outputs["logits"])
        return outputs

    def _noted(self, logits: Tensor) -> Tensor:
        self.highest.copy_(self.highest.maximum(logits.detach().max()))
        return logits

    def _count(self, problems: Tensor | slice, inputs: Inputs) -> None:
        owners = self.rows[problems]
        if len(owners) != len(inputs.tokens):
            raise UserError(
                f"A decoder asked about {len(inputs.tokens)} rows for {len(owners)} problems. "
                "Say whose each row is: predict(inputs, problems=indices)."
            )
        self.passes.index_add_(0, owners, self.counted[problems].long())
        self.on_call()

    def select(self, problems: Tensor) -> "Network":
        """The network for some of the state's problems."""
        carry = select_rows(self.carry, problems)
        return replace(self, rows=self.rows[problems], counted=self.counted[problems], carry=carry)

    @property
    def is_causal(self) -> bool:
        return self.predictor.denoiser.is_causal

    @property
    def spent(self) -> Tensor:
        """The passes that each of the state's problems has taken."""
        return self.passes[self.rows]
