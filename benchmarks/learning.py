"""What speed buys: problems solved after equal training time, and decoding in fewer passes."""

import json
import tempfile
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import mdm
from benchmarks import baseline
from benchmarks.harness import DEVICE, clock
from benchmarks.training import time_run
from mdm.config.resolve import resolve
from mdm.data.sets import ProblemSets
from mdm.evaluation.schemas import ResultRow
from mdm.problem.batch import encode
from mdm.problem.task import Problem
from mdm.training.setup import TrainingSetup

TASKS = ("addition", "maze", "listops", "countdown", "sudoku")
SECONDS = 20
THRESHOLDS = (0.9, 0.99, 0.999, 0.9999)
RUNS = Path("runs", "benchmarks")  # the trained presets are kept here, for the next time


def equal_time(rounds: int) -> None:
    """Of 50 natural problems, those solved after about 20 s of training. Once; making the data is not counted."""
    for task in TASKS:
        steps = round(SECONDS / time_run(task, 20).seconds)
        data = {"train_size": min(steps * resolve([task], {}).data.batch_size, 20_000), "stratum_size": 0}
        overrides = {
            "data": data | {"validation_size": 1, "test_size": 50},
            "trainer": {"max_steps": steps, "val_check_interval": steps},
            "evaluation": {"decoders": ["confidence"], "diagnose": False, "report": False},
        }
        with tempfile.TemporaryDirectory() as out, redirect_stderr(StringIO()):
            results = mdm.train(task, overrides=overrides, out=out).results()
            assert results["training"] is not None
            seconds = results["training"]["seconds"]
            their_steps, their_seconds, theirs = _train_baseline(task, results["config"], seconds)
        print(
            f"  {task}: mdm {results['rows'][0]['solved']:.0%} after {steps:,} steps in {seconds:.0f} s; "
            f"baseline {theirs:.0%} after {their_steps:,} steps in {their_seconds:.0f} s",
            flush=True,
        )


def thresholds(rounds: int) -> None:
    """The lowest threshold that costs at most 0.5 points on validation problems, and then on test problems."""
    for task, count in (("maze", 100), ("sudoku", 400)):
        with tempfile.TemporaryDirectory() as folder, redirect_stderr(StringIO()):
            run = mdm.train(task, out=RUNS / task, resume=(RUNS / task).exists(), skip_evaluation=True)
            sizes = {"data.validation_size": count, "data.test_size": count, "data.stratum_size": 0}
            settings = resolve([run.config], sizes)
            sets = ProblemSets.of(settings, TrainingSetup(settings).layout)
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


def _train_baseline(task: str, ours: dict, seconds: float) -> tuple[int, float, float]:
    """The paper's model and optimiser on our problems. To be of any use in so short a time it gets our small batch,
    no warm-up and no EMA."""
    data = {key: ours["data"][key] for key in ours["data"] if key != "symmetries"}
    plan = TrainingSetup(resolve([f"paper/{task}"], {"task": ours["task"], "data": data, "seed": ours["seed"]}))
    sets, layout = ProblemSets.of(plan.settings, plan.layout), plan.layout
    model = baseline.Model(layout.specification, plan.settings)
    model.take_weights(plan.denoiser)
    training = baseline.training_steps(model.to(DEVICE), encode(layout, sets.training).to(DEVICE), plan.settings)
    start, steps = clock(), 0
    while (spent := clock() - start) < seconds:
        next(training)
        steps += 1

    solved = 0
    for first in range(0, len(sets.test.problems), 4):
        problems = sets.test.problems[first : first + 4]
        batch = encode(layout, problems).to(DEVICE).select(slice(None))
        tokens = baseline.decode(model.eval(), batch, give_up=layout.task.clues(problems[0].prompt) is not None)
        for problem, row, slots in zip(problems, tokens, batch.maskable, strict=True):
            solved += layout.task.verify(problem, layout.decode(problem.prompt, row[slots].tolist()))
    return steps, spent, solved / len(sets.test.problems)
