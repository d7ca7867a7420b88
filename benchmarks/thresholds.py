"""Decoding in fewer passes, and what it costs."""

import json
import tempfile
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import mdm
from mdm.config.resolve import resolve
from mdm.data.sets import ProblemSets
from mdm.evaluation.schemas import ResultRow
from mdm.problem.task import Problem
from mdm.run.starting import build_experiment

THRESHOLDS = (0.9, 0.99, 0.999, 0.9999)
RUNS = Path("runs", "benchmarks")  # the trained presets are kept here, for the next time


def thresholds(rounds: int) -> None:
    """The lowest threshold that costs at most 0.5 points on validation problems, and then on test problems."""
    for task, count in (("maze", 100), ("sudoku", 400)):
        with tempfile.TemporaryDirectory() as folder, redirect_stderr(StringIO()):
            run = mdm.train(task, out=RUNS / task, resume=(RUNS / task).exists(), skip_evaluation=True)
            sizes = {"data.validation_size": count, "data.test_size": count, "data.stratum_size": 0}
            settings = resolve([run.config], sizes)
            sets = ProblemSets.of(settings, build_experiment(settings).layout)
            plain, *rows = _decode(run, sets.validation.problems, THRESHOLDS, Path(folder))
            harmless = (
                t for t, row in zip(THRESHOLDS, rows, strict=True) if row["solved"] >= plain["solved"] - 0.005001
            )
            tested = _decode(run, sets.test.problems, (next(harmless, THRESHOLDS[-1]),), Path(folder))
        for split, (first, *others) in (("validation", [plain, *rows]), ("test", tested)):
            for row in (first, *others):
                fewer = f"{row['passes']:.1f} passes, {first['passes'] / row['passes']:.1f} × fewer"
                print(
                    f"  {task}, {count} {split} problems, {row['decoder']}: {row['solved']:.1%} in {fewer}", flush=True
                )


def _decode(run: mdm.Run, problems: list[Problem], levels: tuple[float, ...], folder: Path) -> list[ResultRow]:
    """One position a pass, and then each threshold."""
    file = folder / "problems.jsonl"
    file.write_text("".join(f"{json.dumps({'problem': problem.prompt})}\n" for problem in problems))
    decoders = ["confidence", *(f"confidence:threshold={level}" for level in levels)]
    plain = {"evaluation.diagnose": False, "evaluation.report": False}
    rows = mdm.evaluate(run, data=file, decoders=decoders, overrides=plain, out=folder / "eval")["rows"]
    return [row for row in rows if row["stratum"] == "all"]
