"""PRISM's decoder (Kim et al., "Fine-Tuning Masked Diffusion for Provable Self-Correction")."""

from dataclasses import dataclass

from pydantic import NonNegativeInt

from mdm import DecodingState, Move, Network, Rewriter, log_odds, quality_of, rank_among_masked


@dataclass(kw_only=True)
class PRISM(Rewriter):
    """Each pass masks the K written tokens of lowest quality again, and fills the K + 1 surest blanks.

    While at most K are written, or at most K are left, it only fills one. It needs a model with a `quality` head.

    Options:
        remask: K.
    """

    description = "A decoder that hides again the tokens which a trained head takes for wrong (PRISM)."

    remask: NonNegativeInt = 1

    def move(self, state: DecodingState, predict: Network) -> Move:
        outputs = predict.outputs(state.inputs)
        logits, written = outputs["logits"], state.maskable & ~state.masked
        has_room = (written.sum(dim=-1) > self.remask) & (state.masked.sum(dim=-1) > self.remask)
        count = self.remask * has_room[:, None]
        commit = state.masked & (rank_among_masked(log_odds(logits), state.masked) <= count)
        remask = rank_among_masked(-quality_of(outputs), written) < count
        return Move(commit, self._tokens(state, logits), logits, remask=remask)
