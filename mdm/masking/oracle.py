"""Training along the task's own order. It needs a solver, so it is no rival on equal terms."""

from dataclasses import dataclass

from mdm import Batch, Masking, Share, TrainingState, TrainingStep, rank_among_masked

from .uniform import Uniform


@dataclass(kw_only=True)
class OraclePrefix(Masking):
    """With probability ρ, reveals a uniformly long prefix of the oracle's order; otherwise masks uniformly.

    Equal ranks are shuffled, and at least the last position stays masked.

    Options:
        rho: ρ; 0 is uniform masking.
    """

    description = "Training often reveals the answer in the right order, which a solver supplies."

    solver_supervised = True

    rho: Share = 0.5

    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        length = fresh.tokens.shape[1]
        shuffled = rank_among_masked(step.noise.uniform("ties", length), fresh.maskable)
        order = rank_among_masked(-(fresh.ranks * length + shuffled).float(), fresh.maskable)
        revealed = (step.noise.uniform("prefix") * fresh.maskable.sum(dim=-1, keepdim=True)).floor()
        follows_oracle = step.noise.uniform("follow") < self.rho
        masked = (fresh.maskable & (order >= revealed)).where(follows_oracle, Uniform().prepare(fresh, step).masked)
        return TrainingState(fresh, masked)
