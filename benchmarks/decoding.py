"""The time of greedy decoding against the baseline, and how an evaluation grows with its size."""

import tempfile
from contextlib import redirect_stderr
from functools import partial
from importlib import import_module
from io import StringIO
from itertools import islice
from pathlib import Path

import mdm
from benchmarks import baseline
from benchmarks.harness import DEVICE, Trial, clock, in_turn
from benchmarks.products import print_shares
from mdm.config.building import build_decoder
from mdm.config.resolve import resolve
from mdm.data.splits import draw
from mdm.evaluation.solving import solve
from mdm.problem.batch import encode
from mdm.run.starting import build_experiment
from mdm.system.workers import keep_freed_memory


def against_baseline(rounds: int) -> None:
    """Confidence decoding of 64 sums of paper/addition, with the same untrained weights on both sides."""
    rivals = {name: partial(_time_decoding, name == "mdm") for name in ("baseline", "mdm")}
    timings = in_turn(rivals, rounds)
    print_shares(timings, rivals)
    theirs, ours = timings["baseline"], timings["mdm"]
    same = sum(a == b for a, b in zip(theirs.output, ours.output, strict=True))
    print(f"  mdm is {theirs.median / ours.median:.2f} × as fast; {same} of {len(ours.output)} answers are the same")


def growth(rounds: int) -> None:
    """`mdm.evaluate` of the preset addition by confidence, diagnosed, on a file of 100 sums and on one of 1,000."""
    with tempfile.TemporaryDirectory() as folder:
        small = {"data.train_size": 100, "data.stratum_size": 0, "trainer.max_steps": 1}
        with redirect_stderr(StringIO()):
            run = mdm.train("addition", overrides=small, out=Path(folder, "run"), skip_evaluation=True)
        files = {count: Path(folder, f"{count}.txt") for count in (100, 1000)}
        for count, file in files.items():
            file.write_text("\n".join(problem.prompt for problem in islice(draw(run.task, 0, "test"), count)))
        rivals = {f"{count:,} sums": partial(_time_evaluation, run.path, file) for count, file in files.items()}
        few, many = in_turn(rivals, rounds).values()
    memory = many.peak_megabytes / few.peak_megabytes
    print(f"  ten times the problems take {many.median / few.median:.1f} × the time and {memory:.2f} × the memory")


def _time_decoding(ours: bool) -> Trial:
    plan = build_experiment(resolve(["paper/addition"], {}))
    task, settings = plan.layout.task, plan.settings
    problems = list(islice(draw(task, 0, "test"), 64))
    keep_freed_memory()  # for the baseline too, which would otherwise be slower than the paper's code
    if ours:
        decoder = build_decoder("confidence", settings.evaluation.decoder_options)
        denoiser = plan.denoiser.to(DEVICE).eval()
        solve(denoiser, plan.layout, problems[:2], decoder)  # so that the libraries' start-up is not timed
        start = clock()
        answers = [solution.tokens for solution in solve(denoiser, plan.layout, problems, decoder)]
        return Trial(clock() - start, answers)
    model = baseline.Model(plan.layout.specification, settings).to(DEVICE).eval()
    model.take_weights(plan.denoiser)
    baseline.decode(model, encode(plan.layout, problems[:2]).to(DEVICE).select(slice(None)))
    start = clock()
    batch = encode(plan.layout, problems).to(DEVICE).select(slice(None))
    rows = zip(baseline.decode(model, batch), batch.maskable, strict=True)
    answers = [plan.layout.tokenizer.tokens_of(tokens[slots].tolist()) for tokens, slots in rows]
    return Trial(clock() - start, answers)


def _time_evaluation(run: Path, file: Path) -> Trial:
    import_module("mdm.api")  # no part of the work
    keep_freed_memory()
    start = clock()
    with redirect_stderr(StringIO()):
        mdm.evaluate(run, data=file, decoders=["confidence"], overrides={"evaluation.report": False})
    return Trial(clock() - start)
