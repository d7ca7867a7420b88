"""The `Entry`: one evaluation of one run, as a comparison sees it."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

from mdm.config.identity import identity
from mdm.config.resolve import validate
from mdm.evaluation.schemas import ORACLE
from mdm.problem.strata import ALL
from mdm.run.schemas import Curves, Results
from mdm.system import AnyDict, AnyMapping

Row = AnyDict  # what results.json has on one decoder and stratum, under `rows` and `diagnosis`


@dataclass(eq=False)
class Entry:
    results: Results
    curves: Curves
    folder: Path  # the evaluation's; it may be gone
    # What a study says of it, as in study.json
    task: str | None = None
    arm: str | None = None
    sweep: AnyMapping | None = None
    starts_from: str | None = None
    learned: float | None = None
    apart: str | None = None  # why it counts in no verdict

    @property
    def seed(self) -> int:
        return self.results["seed"]

    @cached_property
    def experiment(self) -> AnyDict:
        """By dotted key, what the seeds of an arm share: the training, and which of its weights were scored."""
        keys = identity(validate(self.results["config"]), self.results["contents"])
        del keys["seed"]
        if self.starts_from:  # each seed has a start of its own
            keys |= dict.fromkeys(("init_from", "the content of init_from"), self.starts_from)
        if re.fullmatch(r"(best|last|step-\d+)\.ckpt", self.results["checkpoint"]):  # any other name is the user's
            keys["checkpoint"] = self.results["checkpoint"]
        return keys | {"weights": self.results["weights"]}

    @cached_property
    def rows(self) -> dict[tuple[str, str], Row]:
        """By decoder and stratum. `solved` is the mean over the snapshots that were scored, and `last` the weights'."""
        rows: dict[tuple[str, str], Row] = {
            (r["decoder"], r["stratum"]): {**r, "last": r["solved"]} for r in self.results["rows"]
        }
        earlier = defaultdict(list)
        for step, snapshot in self.results.get("snapshots", {}).items():
            for row in snapshot if step != self.results["step"] else ():
                earlier[row["decoder"], row["stratum"]].append(row["solved"])
        for key, own in rows.items():
            own["solved"] = fmean([own["last"], *earlier[key]])
        for found in self.results["diagnosis"]:
            scored: Row = rows[found["decoder"], found["stratum"]]
            scored |= found
            by_oracle = {"solved": min(scored["solved"] + found["oracle_gap"], 1), "n": found["n"]}
            rows.setdefault((ORACLE, found["stratum"]), by_oracle)  # it was decoded for the diagnosis alone
        return rows

    @property
    def decoders(self) -> list[str]:
        """Those that no solver helps, in the order in which they were listed."""
        return [label for label in self.results["decoders"] if self.results["roles"][label] == "solver_free"]

    @property
    def decoder(self) -> str:
        """The one that stands for the run."""
        return next(iter(self.decoders or self.results["decoders"]))

    def leave_out(self, ids: Collection[int], predictions: Sequence[AnyMapping]) -> None:
        """Scores the run anew from its predictions, without the test problems of those ids."""
        kinds = {row["stratum"]: row["kind"] for row in self.results["rows"]}
        members = defaultdict(list)
        for line in predictions:
            if line["id"] not in ids:
                in_all = ALL in kinds and kinds[line["stratum"]] != "category"
                for stratum in {line["stratum"], ALL if in_all else line["stratum"]}:
                    members[line["decoder"], stratum].append(line)
        self.rows = {}
        for key, lines in members.items():
            solved, passes = (fmean(line[name] for line in lines) for name in ("solved", "passes"))
            self.rows[key] = {"n": len(lines), "solved": solved, "last": solved, "passes": passes}
