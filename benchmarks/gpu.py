"""`make gpu`: paper/addition under three maskings, the GPU tests, and the benchmark. It needs no network.

It works in stages of about eight minutes, and stops after 24 in all. Run it again to go on: finished stages are
skipped, and training resumes. After each stage it writes what it has found to one file.
"""

import argparse
import json
import platform
import re
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from mdm.system.storage import write_atomically

ROOT = Path(__file__).parent.parent
STAGE, WHOLE = 8 * 60, 24 * 60  # seconds; stopping and saving may take a little more
_REHEARSAL = (
    "--trainer.max_steps 6 --trainer.accelerator cpu --denoiser.width 16 --data.batch_size 4 --data.train_size 20 "
    "--data.validation_size 2 --data.probe_size 2 --data.test_size 2 --data.stratum_size 2 --data.strata [0,28]"
)


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--stages", type=int, help="stop after this many")
    parser.add_argument("--rehearse", action="store_true", help="a few steps on the CPU, to try the procedure")
    parser.add_argument("--work", type=Path, help="for the runs (default: runs/gpu)")
    parser.add_argument("--out", type=Path, help="the results (default: docs/results/gpu.json)")
    arguments = parser.parse_args(words)
    if not (arguments.rehearse or torch.cuda.is_available()):
        parser.error("there is no CUDA device. --rehearse tries the procedure without one.")
    work = (arguments.work or ROOT / "runs" / ("gpu-rehearsal" if arguments.rehearse else "gpu")).absolute()
    out = arguments.out or (work / "gpu.json" if arguments.rehearse else ROOT / "docs/results/gpu.json")
    commands = _commands(work, arguments.rehearse)

    machine = {"device": "CPU (rehearsal)" if arguments.rehearse else torch.cuda.get_device_name()}
    machine |= {"torch": str(torch.__version__), "python": platform.python_version()}
    found: dict[str, Any] = json.loads(out.read_bytes()) if out.exists() else {}
    if found.get("machine") != machine:
        found = {"format": 1, "machine": machine, "stages": {}}
    stages, start, done = found["stages"], time.monotonic(), 0
    for name, command in commands.items():
        while stages.get(name, {}).get("state") != "passed":
            left = WHOLE - (time.monotonic() - start)
            if done == arguments.stages or left < 30:
                print(f"Stopped before the stage {name}. Run the same command to go on.")
                return 0
            print(f"Stage {done + 1}: {name}", flush=True)
            earlier = stages.get(name, {}).get("seconds", 0) if name == "paper/addition" else 0
            stages[name], done = _run(command, work, min(left, STAGE)), done + 1
            stages[name]["seconds"] += earlier
            found["paper/addition"] = _scores(work / "study/study.json")
            write_atomically(out, f"{json.dumps(found, indent=1, ensure_ascii=False)}\n".encode())
            if stages[name]["state"] == "failed" or name != "paper/addition":  # only training can be taken up again
                break
    print(f"The results are in {out}")
    return int(any(stage["state"] != "passed" for stage in stages.values()))


def _commands(work: Path, rehearse: bool) -> dict[str, list[str]]:
    study = ["mdm", "study", "--config", "studies/paper_addition", "--out", str(work / "study")]
    tests = ["pytest", "-q", "--tb=short", "tests/test_gpu.py", "-k"]
    return {
        "paper/addition": study + (_REHEARSAL.split() if rehearse else ["--gpus", "0", "--trainer.precision", "tf32"]),
        "tests": [*tests, "not compiled"],
        "benchmark": [
            "benchmarks",
            "--rounds",
            "1",
            "--only",
            *(["attention"] if rehearse else ["training", "decoding"]),
        ],
        "compiled tests": [*tests, "compiled"],
    }


def _run(command: list[str], work: Path, limit: float) -> dict[str, Any]:
    start, state = time.monotonic(), None
    process = subprocess.Popen([sys.executable, "-m", *command], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    try:
        output = process.communicate(timeout=limit)[0]
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGTERM)  # a study's runs save first
        output, state = process.communicate()[0], "out of time"
    print(output, flush=True)
    for folder in (work, ROOT, Path(sys.prefix), Path.home()):  # the file is to be committed
        output = re.sub(f"{re.escape(str(folder))}/", "", output)
    state = state or ("failed" if process.returncode else "passed")
    return {"state": state, "seconds": round(time.monotonic() - start), "output": output.splitlines()[-60:]}


def _scores(study: Path) -> list[dict[str, Any]]:
    """Of each finished run, with the published figure where there is one."""
    scores = []
    for run in json.loads(study.read_bytes())["runs"] if study.exists() else ():
        results = run["results"]
        published = results["config"]["evaluation"]["published"]
        theirs = {
            (each["decoder"], each["stratum"]): each["value"] for each in published if each["masking"] == run["arm"]
        }
        rows = [
            {key: row[key] for key in ("decoder", "stratum", "n", "exact_match")}
            | {"published": theirs.get((row["decoder"], row["stratum"]))}
            for row in results["rows"]
        ]
        about = {key: results[key] for key in ("masking", "seed", "step")}
        scores.append(about | {key: results["training"][key] for key in ("steps", "seconds")} | {"rows": rows})
    return scores


if __name__ == "__main__":
    sys.exit(main())
