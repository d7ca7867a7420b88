"""Every command and every decoder, on a small and a large input, beside the work that it cannot do without."""

import subprocess
import sys
import tempfile
from contextlib import redirect_stderr
from io import StringIO
from itertools import islice, product
from pathlib import Path

import torch

import mdm
from benchmarks.harness import clock
from mdm.config.registry import BUILT_IN
from mdm.data.splits import draw
from mdm.evaluation.solving import solve
from mdm.problem.batch import encode
from mdm.system.workers import keep_freed_memory

_PRESETS = ("addition", "program", "listops", "sudoku", "maze", "countdown")
_NEED_THEIR_OWN_MODEL = ("revise", "deduce", "prism")
_BRIEF = {"repair": "repair:rounds=4", "info_gain": "info_gain:candidates=2"}  # untrained weights never convince them
_FEW = {"train_size": 64, "validation_size": 0, "test_size": 8, "stratum_size": 0}


def decoders(rounds: int) -> None:
    """Decoding with untrained weights, as a multiple of the time that as many plain passes take. Worst first."""
    keep_freed_memory()
    found = []
    for preset in _PRESETS:
        with redirect_stderr(StringIO()):
            run = mdm.load_run(mdm.build(preset, overrides={"data": _FEW})[0])
        names = (_BRIEF.get(name, name) for name in BUILT_IN["decoder"] if name not in _NEED_THEIR_OWN_MODEL)
        for count, decoder in product((1, 16), names):
            problems = list(islice(draw(run.task, 1, "test"), count))
            layout, built = run.as_experiment().layout, run.as_experiment().methods.one(decoder).decoder
            batch = encode(layout, problems).select(slice(None))
            with torch.no_grad():
                marks = []
                for _ in range(5):
                    start = clock()
                    run.denoiser(batch.inputs(batch.maskable), slice(None))
                    marks.append(clock() - start)
            start = clock()
            passes = sum(each.passes for each in solve(run.denoiser, layout, problems, built))
            seconds = clock() - start
            found.append((seconds / (min(marks) * passes / count), f"{preset} × {count}, {decoder}: {seconds:.2f} s"))
    for ratio, line in sorted(found, reverse=True):
        print(f"  {ratio:.1f} ×  {line}")


def commands(rounds: int) -> None:
    """Each command from its start to its end, beside the imports that it needs."""
    demo = Path(__file__).parent.parent / "tests/fixtures/release-3/demo.json"
    lines = [
        "--help",
        "generate addition --count 10",
        "generate addition --count 100000",
        "inspect addition 10.jsonl",
        "inspect addition 100000.jsonl",
        "train --config addition --trainer.max_steps 1 --data.train_size 100 --skip-evaluation --out run",
        "solve run 958+47",
        "evaluate run --data 10.jsonl --evaluation.report false",
        "export run",
        "report run/eval-10",
        f"report {demo}",
        "audit run --limit 16",
        "study --config studies/demo --dry-run",
    ]
    with tempfile.TemporaryDirectory() as folder:
        for words in [["-c", "import torch"], ["-c", "import lightning"], *(["-m", "mdm", *x.split()] for x in lines)]:
            start = clock()
            printed = subprocess.run([sys.executable, *words], cwd=folder, check=True, capture_output=True).stdout
            print(f"  {clock() - start:5.1f} s  {' '.join(words[1:])}", flush=True)
            if "generate" in words:
                Path(folder, f"{words[-1]}.jsonl").write_bytes(printed)
