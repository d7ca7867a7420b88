"""One validation or test of a Trainer: decodes its batches into the metrics, and names what they come to."""

from collections.abc import Sequence

from torch import Tensor

from mdm.config.settings import Settings
from mdm.data.held_out_batches import HeldOutBatch
from mdm.denoiser.base import Denoiser, device_of
from mdm.evaluation.evaluator import Scores, attempt, fully_masked_losses
from mdm.evaluation.methods import Method
from mdm.evaluation.metrics import MeanLoss, SolvedByStratum, TokenAccuracy
from mdm.problem.layout import Layout
from mdm.problem.strata import NATURAL
from mdm.system import warn
from mdm.system.cluster import explaining_failures

from . import trainer_rules


class Scoring:
    """Every process must decode as many batches as the others, and ask for the same results."""

    def __init__(self, denoiser: Denoiser, layout: Layout, methods: Sequence[Method], settings: Settings) -> None:
        self.denoiser, self.layout, self.methods, self.device = denoiser, layout, methods, device_of(denoiser)
        self.scores_fillers = settings.trainer.fillers == "each"
        self.loss = MeanLoss().to(self.device)
        self.tokens = {method.label: TokenAccuracy().to(self.device) for method in methods}
        self.solved: dict[str, SolvedByStratum] = {}  # the first batch tells the strata
        self.out_of_budget: set[str] = set()

    def decode(self, batch: HeldOutBatch) -> list[Scores]:
        trainer_rules.check_same_layout(self.layout, batch.source.layout)
        held_out, by_decoder = batch.held_out, []
        for method in self.methods:
            with trainer_rules.full_precision(self.device), explaining_failures("--evaluation.batch_size"):
                attempts = attempt(self.denoiser, batch, method, scores_fillers=self.scores_fillers)
            by_decoder.append(scores := Scores(method.label, held_out, attempts))
            solved = self.solved.setdefault(method.label, SolvedByStratum(list(held_out.rows)).to(self.device))
            counted = [(each.solved, stratum) for stratum in held_out.rows for each in scores.members(stratum)]
            solved.update([verdict for verdict, _ in counted], [stratum for _, stratum in counted])
            unseen = [each for each in attempts if not held_out.is_seen(each.id)]
            written = [token for each in unseen for token in each.written]
            self.tokens[method.label].update(written, [token for each in unseen for token in each.reference])
            if any(each.out_of_budget for each in attempts):
                self.out_of_budget.add(method.label)
        return by_decoder

    def add_losses(self, batch: HeldOutBatch, *, only_natural: bool) -> None:
        with trainer_rules.full_precision(self.device):
            losses = fully_masked_losses(self.denoiser, batch, scores_fillers=self.scores_fillers)
        is_natural = (batch.held_out.labels[index] == NATURAL for index in batch.ids)
        self.loss.update(
            [loss for loss, natural in zip(losses, is_natural, strict=True) if natural or not only_natural]
        )

    def of_validation(self) -> dict[str, Tensor]:
        values = {"val/loss": self.loss.compute()}
        for (stratum, decoder), share in self._shares().items():
            values[f"val/{NATURAL if stratum == NATURAL else 'hardest'}/{decoder}"] = share
        return values | {f"val/token_accuracy/{label}": metric.compute() for label, metric in self.tokens.items()}

    def of_test(self) -> dict[str, Tensor]:
        for label in sorted(self.out_of_budget):
            warn(f"The decoder {label} ran out of its budget of passes. Some answers were scored as they stood.")
        values = {f"test/{stratum}/{decoder}": share for (stratum, decoder), share in self._shares().items()}
        tokens = {f"test/token_accuracy/{label}": metric.compute() for label, metric in self.tokens.items()}
        return values | tokens if values else {}

    def _shares(self) -> dict[tuple[str, str], Tensor]:
        """By stratum and decoder. A stratum all of whose problems were trained on has none."""
        shares = {
            (stratum, label): share for label, each in self.solved.items() for stratum, share in each.compute().items()
        }
        return {key: share for key, share in shares.items() if not share.isnan()}
