"""The training time to a stated accuracy: the fast presets, against the best of a few plain recipes.

The tasks are small versions, since a plain model learns the presets' own far too slowly on a CPU.
"""

import math
import tempfile
from contextlib import redirect_stderr, suppress
from io import StringIO
from typing import Any, NamedTuple

import torch
from lightning import Callback, Trainer

import mdm
from benchmarks import baseline
from benchmarks.harness import DEVICE, clock
from mdm.config.resolve import resolve
from mdm.data.sets import ProblemSets
from mdm.problem.batch import encode
from mdm.run.starting import build_experiment

GOALS: dict[str, tuple[dict[str, Any], float]] = {  # the task's options, and the share of natural problems to solve
    "addition": ({"digits": 4}, 0.9),
    "maze": ({"size": 4}, 0.5),
    "listops": ({"max_depth": 2, "max_operators": 5}, 0.5),
    "countdown": ({"numbers": 3, "max_number": 13, "max_result": 200}, 0.25),
    "sudoku": ({"size": 4}, 0.9),
}
LIMIT = 150  # seconds
_EVERY = 50  # steps between two looks at the validation problems, which are not timed
_DATA = {"train_size": 20_000, "validation_size": 100, "test_size": 1, "stratum_size": 0}


class Recipe(NamedTuple):
    width: int
    rate: float
    batch_size: int


PLAIN = (Recipe(64, 3e-3, 128), Recipe(64, 3e-3, 32), Recipe(48, 4e-3, 16))


class Reached(NamedTuple):
    seconds: float  # infinite if the goal was missed
    steps: int
    best: float

    def __str__(self) -> str:
        if math.isinf(self.seconds):
            return f"at best {self.best:.0%} in {self.steps:,} steps"
        return f"{self.seconds:.1f} s, {self.steps:,} steps"


def time_to_accuracy(rounds: int) -> None:
    """Seconds of training until confidence decoding solves the stated share of the validation problems. One seed."""
    for task, (options, goal) in GOALS.items():
        ours, tried = _fast_preset(task, options, goal), dict[Recipe, Reached]()
        for recipe in PLAIN:
            tried[recipe] = _plain(
                task, options, goal, recipe, min([LIMIT, *(each.seconds for each in tried.values())])
            )
        best = min(tried, key=lambda recipe: (tried[recipe].seconds, -tried[recipe].best))
        print(f"  {task} {options} to {goal:.0%}: mdm {ours}; plain, {best}, {tried[best]}", flush=True)


class _Stopwatch(Callback):
    class Stop(Exception):
        pass

    def __init__(self, goal: float) -> None:
        self.goal, self.seconds, self.reached = goal, 0.0, Reached(math.inf, 0, 0)

    def on_train_start(self, *_: Any) -> None:
        self.started = clock()

    def on_validation_start(self, *_: Any) -> None:
        self.seconds += clock() - self.started

    def on_validation_end(self, trainer: Trainer, *_: Any) -> None:
        solved = max(float(trainer.callback_metrics["val/natural/confidence"]) + 1e-6, self.reached.best)
        self.reached = Reached(self.seconds if solved >= self.goal else math.inf, trainer.global_step, solved)
        if solved >= self.goal or self.seconds > LIMIT:
            raise self.Stop
        self.started = clock()


def _fast_preset(task: str, options: dict[str, Any], goal: float) -> Reached:
    overrides = {"task": options, "data": _DATA, "trainer.val_check_interval": _EVERY}
    overrides |= {"evaluation.validation_decoders": ["confidence"]}
    watch = _Stopwatch(goal)
    with tempfile.TemporaryDirectory() as out, redirect_stderr(StringIO()), suppress(watch.Stop):
        mdm.train(task, overrides=overrides, out=out, callbacks=[watch], skip_evaluation=True)
    return watch.reached


def _plain(task: str, options: dict[str, Any], goal: float, recipe: Recipe, limit: float) -> Reached:
    """The paper's network and layout on the same problems: smaller, without dropout or EMA, and at a higher rate."""
    width, rate, batch_size = recipe
    network = {"layers": 2, "width": width, "heads": 4, "dropout": 0, "expansion": 3, "bias": True}
    keys = {"task": options, "layout": "sequence", "data": _DATA | {"batch_size": batch_size, "symmetries": False}}
    keys |= {"denoiser": network | {"gated": False, "qk_norm": False, "tie_embeddings": True}}
    setup = build_experiment(resolve([task], keys | {"optimizer": {"lr": rate, "weight_decay": 0.01}}))
    sets, layout = ProblemSets.of(setup.settings, setup.layout), setup.layout
    model = baseline.Model(layout.specification, setup.settings)
    model.take_weights(setup.denoiser)
    torch.manual_seed(setup.settings.seed)
    for embedding in (model.tokens, model.positions):  # it learns much sooner than from the usual 0.02
        torch.nn.init.normal_(embedding.weight, std=0.15)
    training = baseline.training_steps(model.to(DEVICE), encode(layout, sets.training).to(DEVICE), setup.settings)
    problems = sets.validation.problems
    batch, seconds, steps, best = encode(layout, problems).to(DEVICE).select(slice(None)), 0.0, 0, 0.0
    while seconds < limit:
        start, stretch = clock(), _EVERY * (1 + steps // 500)  # decoding is slow, so it looks less often later
        for _ in range(stretch):
            next(training)
        seconds, steps = seconds + clock() - start, steps + stretch
        rows = zip(problems, baseline.decode(model.eval(), batch), batch.maskable, strict=True)
        solved = sum(layout.task.verify(p, layout.decode(p.prompt, row[slots].tolist())) for p, row, slots in rows)
        best = max(best, solved / len(problems))
        if best >= goal:
            return Reached(seconds, steps, best)
        model.train()
    return Reached(math.inf, steps, best)
