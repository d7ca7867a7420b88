"""Why answers are wrong, by decoder and stratum. docs/diagnosis.md defines each measure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from mdm.data.held_out import HeldOut
from mdm.problem.strata import ALL
from mdm.system import AnyDict

from .evaluator import Scores
from .schemas import DiagnosisRow
from .statistics import paired_difference

CONFIDENT = 0.9  # a wrong commit of at least this probability is a confident error
REPLAYS = 4


@dataclass(frozen=True)
class Diagnosis:
    held_out: HeldOut
    scores: Mapping[str, Scores]  # by decoder; those without examinations are passed over
    by_oracle: Sequence[bool]  # whether the oracle's order solves each problem

    def rows(self) -> list[DiagnosisRow]:
        ids = range(len(self.held_out.problems))
        members = {row: [i for i in ids if self.held_out.counts_in(row, i)] for row in self.held_out.rows}
        return [
            self._summary(decoder, stratum, ids)
            for decoder, scored in self.scores.items()
            if scored.examinations
            for stratum, ids in members.items()
            if ids
        ]

    def pooled(self) -> list[DiagnosisRow]:
        """Over all problems, each once: a natural problem may also stand in a stratum, or one in two strata."""
        distinct = list({self.held_out.problems[index].prompt: index for index in self.held_out.unseen_ids}.values())
        return [self._summary(decoder, ALL, distinct) for decoder, scored in self.scores.items() if scored.examinations]

    def failures(self) -> Iterator[AnyDict]:
        for decoder, scored in self.scores.items():
            for index, examined in enumerate(scored.examinations):
                if not (scored.solved[index] or self.held_out.is_seen(index)):
                    yield {
                        "id": index,
                        "decoder": decoder,
                        "stratum": self.held_out.labels[index],
                        "failure": "trajectory" if self.by_oracle[index] else "representation",
                        "first_wrong": examined.first_wrong._asdict() if examined.first_wrong else None,
                        "error": examined.error,
                    }

    def worth_replaying(self, decoder: str, fewer_is_harder: bool) -> list[int]:
        """The first failure of each kind in the hardest strata that have any; failing that, a hardest problem."""
        strata = [label for label, kind in self.held_out.rows.items() if kind == "difficulty"]
        place = {label: i for i, label in enumerate(strata if fewer_is_harder else strata[::-1])}
        hardness = {i: place.get(self.held_out.labels[i], len(place)) for i in self.held_out.unseen_ids}
        first: dict[tuple[int, bool], int] = {}
        for index in hardness:
            if not self.scores[decoder].solved[index]:
                first.setdefault((hardness[index], not self.by_oracle[index]), index)
        return [first[kind] for kind in sorted(first)[:REPLAYS]] or [min(hardness, key=hardness.__getitem__)]

    def _summary(self, decoder: str, stratum: str, ids: list[int]) -> DiagnosisRow:
        scored = self.scores[decoder]
        pairs = Counter((self.by_oracle[i], scored.solved[i]) for i in ids)
        gap = paired_difference(pairs[True, True], pairs[True, False], pairs[False, True], pairs[False, False])
        examined = [scored.examinations[i] for i in ids]
        wrong = [each.first_wrong for each in examined if each.first_wrong]
        commits = sum(each.commits for each in examined)
        taus = [each.tau for each in examined if each.tau is not None]
        return {
            "decoder": decoder,
            "stratum": stratum,
            "n": len(ids),
            "trajectory_failures": pairs[True, False],
            "representation_failures": pairs[False, False],
            "oracle_gap": gap.value,
            "gap_low": gap.low,
            "gap_high": gap.high,
            "premature_commits": sum(each.premature for each in examined) / commits if commits else None,
            "kendall_tau": fmean(taus) if taus else None,
            "confident_errors": sum(commit.probability >= CONFIDENT for commit in wrong),
            "premature_errors": sum(commit.premature for commit in wrong),
            "first_wrong_step": median(commit.step for commit in wrong) if wrong else None,
            "first_wrong_probability": median(commit.probability for commit in wrong) if wrong else None,
            "errors": _counted(each.error for each in examined if each.error),
        }


def _counted(errors: Iterable[Mapping[str, str | int]]) -> dict[str, dict[str, int]]:
    """For each fact that the task reports, how often it has each value."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for error in errors:
        for fact, value in error.items():
            counts[fact][str(value)] += 1
    return {fact: dict(values.most_common()) for fact, values in counts.items()}
