"""The time of a training step: against the baseline, against a bare loop, and between maskings."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from itertools import islice
from statistics import quantiles
from typing import Any

import torch
from lightning import Callback, Trainer

import mdm
from benchmarks import baseline
from benchmarks.harness import DEVICE, Trial, clock, in_turn
from benchmarks.products import HAS_BF16, print_shares
from mdm.config.resolve import resolve
from mdm.data.sets import ProblemSets
from mdm.data.training_set import TrainingSet
from mdm.denoiser.calling import Predictor
from mdm.masking.base import TrainingStep
from mdm.problem.batch import encode
from mdm.run.experiment import Experiment
from mdm.run.starting import build_experiment
from mdm.system.workers import keep_freed_memory
from mdm.training.module import masked_loss
from mdm.training.optimizer import Optimizer

WARM_UP = 50 if DEVICE.type == "cuda" else 2  # steps that are not timed
_KINDS = {
    "matrix products": "mm$|attention",
    "dropout and other products of elements": "::(random_|ge|mul_?|.*dropout.*)$",
    "GELU, softmax and norms": "gelu|softmax|layer_norm",
    "optimiser and EMA": "adam|foreach",
}


def against_baseline(rounds: int) -> None:
    """A step of paper/addition. The baseline stays in fp32."""
    preset, steps = "paper/addition", 500 if DEVICE.type == "cuda" else 4
    variants: dict[str, dict[str, Any]] = {"mdm": {}}
    if HAS_BF16:
        variants["mdm in bf16"] = {"trainer.precision": "bf16"}
    else:
        print("  This machine has no bf16 instructions, so bf16 is left out.")
    if DEVICE.type == "cuda":
        variants["mdm replayed"] = {"trainer.replay": True}
        variants["mdm replayed in bf16"] = {"trainer.replay": True, "trainer.precision": "auto"}
    _compare(preset, steps, variants, rounds)


def small_addition(rounds: int) -> None:
    """A step of small/addition. The baseline has the same size, but AdamW, and no norm on queries and keys."""
    preset, steps = "small/addition", 60
    variants: dict[str, dict[str, Any]] = {"mdm": {}, "mdm compiled": {"trainer.compile": True}}
    if HAS_BF16:
        variants |= {f"{name} in bf16": keys | {"trainer.precision": "bf16"} for name, keys in variants.items()}
    _compare(preset, steps, variants, rounds)


def _compare(preset: str, steps: int, variants: dict[str, dict[str, Any]], rounds: int) -> None:
    rivals = {name: partial(time_run, preset, steps, **overrides) for name, overrides in variants.items()}
    timings = in_turn({"baseline": partial(_time_loop, _baseline_loop, preset, steps)} | rivals, rounds)
    loops = {"baseline": _baseline_loop} | dict.fromkeys(variants, _bare_loop)
    print_shares(timings, {name: loop(_plan(preset, steps)).__next__ for name, loop in loops.items()})
    for name in variants:
        print(f"  {name} is {timings['baseline'].median / timings[name].median:.2f} × as fast")


def compiled(rounds: int) -> None:
    """A step of each fast preset through `torch.compile`, which itself is not timed."""
    for preset in ("addition", "sudoku", "maze", "listops", "countdown"):
        flags = {preset: False, f"{preset} compiled": True}
        rivals = {name: partial(time_run, preset, 15, **{"trainer.compile": flag}) for name, flag in flags.items()}
        eager, fused = in_turn(rivals, rounds).values()
        print(f"  {preset} compiled is {eager.median / fused.median:.2f} × as fast", flush=True)


def profile(rounds: int) -> None:
    """Where the time of a step of paper/addition goes, by kind of operation."""
    loop = _bare_loop(_plan("paper/addition", rounds))
    list(islice(loop, WARM_UP))
    with torch.profiler.profile() as profiler:
        list(islice(loop, rounds))
    spent = Counter[str]()
    for event in profiler.key_averages():
        kind = next(
            (kind for kind, names in _KINDS.items() if re.search(names, event.key)), "sums, copies and the rest"
        )
        if event.device_type == torch.autograd.DeviceType.CPU:
            spent[kind] += event.self_device_time_total if DEVICE.type == "cuda" else event.self_cpu_time_total
    for kind, microseconds in spent.most_common():
        print(f"  {kind}: {microseconds / rounds / 1e3:.1f} ms, {microseconds / spent.total():.0%}")


def overheads(rounds: int) -> None:
    """A step of the preset addition: in a bare loop, and through Lightning under each masking."""
    preset, steps = "addition", 50
    rivals = {"bare loop": partial(_time_loop, _bare_loop, preset, steps)}
    rivals |= {name: partial(time_run, preset, steps, masking=name) for name in ("uniform", "papl", "puma")}
    timings = in_turn(rivals, 4 * rounds)  # many short turns: the differences are smaller than a machine's drift
    for name, reference in (("uniform", "bare loop"), ("papl", "uniform"), ("puma", "uniform")):
        turns = zip(timings[name].seconds, timings[reference].seconds, strict=True)
        low, median, high = quantiles([ours / theirs - 1 for ours, theirs in turns])
        print(f"  {name} against {reference}, turn by turn: {median:+.1%} (quartiles {low:+.1%} and {high:+.1%})")


def _overrides(steps: int) -> dict[str, Any]:
    """Little data, and no validation or saving until the timed steps are over."""
    total = WARM_UP + steps
    return {
        "data": {"train_size": 2000, "validation_size": 1, "probe_size": 0, "test_size": 1, "stratum_size": 0},
        "trainer": {
            "max_steps": total,
            "val_check_interval": total,
            "save_interval": total,
            "log_every_n_steps": 50,
            "early_validations": 1,
        },
    }


def _plan(preset: str, steps: int) -> Experiment:
    return build_experiment(resolve([preset], _overrides(steps)))


def time_run(preset: str, steps: int, **overrides: Any) -> Trial:
    """A real `mdm.train`, with a clock read after the first and the last of the timed steps."""
    keep_freed_memory()  # as the command does
    marks = []

    class Stopwatch(Callback):
        def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
            if trainer.global_step in (WARM_UP, WARM_UP + steps):
                marks.append(clock())

    with tempfile.TemporaryDirectory() as out, redirect_stderr(StringIO()):
        mdm.train(
            preset, overrides=_overrides(steps) | overrides, out=out, callbacks=[Stopwatch()], skip_evaluation=True
        )
    return Trial((marks[1] - marks[0]) / steps)


def _time_loop(loop: Any, preset: str, steps: int) -> Trial:
    running = loop(_plan(preset, steps))
    list(islice(running, WARM_UP))
    start = clock()
    list(islice(running, steps))
    return Trial((clock() - start) / steps)


def _baseline_loop(plan: Experiment) -> Iterator[None]:
    model = baseline.Model(plan.layout.specification, plan.settings)
    if not plan.settings.denoiser.options["qk_norm"]:
        model.take_weights(plan.denoiser)
    problems = encode(plan.layout, ProblemSets.of(plan.settings, plan.layout).training)
    return baseline.training_steps(model.to(DEVICE), problems.to(DEVICE), plan.settings)


def _bare_loop(plan: Experiment) -> Iterator[None]:
    """The product's own denoiser, data and optimiser, without Lightning."""
    keep_freed_memory()
    assert plan.masking is not None
    settings, sets = plan.settings, ProblemSets.of(plan.settings, plan.layout)
    problems = TrainingSet(plan.layout, sets.training, DEVICE, seed=settings.seed, symmetries=False)
    denoiser, done = plan.denoiser.to(DEVICE), torch.zeros((), device=DEVICE)
    optimizer = Optimizer(denoiser, settings.optimizer, bf16=False)
    for batch in problems.batches(0, settings.data.batch_size, [slice(0, None)]):
        optimizer.zero_grad()
        step = TrainingStep(done, batch.noise, Predictor(denoiser, batch.fresh.window))
        masked_loss(plan.masking, batch.fresh, step)[0].backward()
        torch.nn.utils.clip_grad_norm_(denoiser.parameters(), settings.trainer.gradient_clip_val or torch.inf)
        optimizer.step()
        yield
