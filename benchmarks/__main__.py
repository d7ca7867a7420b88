"""Runs the benchmarks, on the GPU if there is one. Keep the machine otherwise idle."""

import argparse
import os

import torch

from benchmarks import (
    accuracy,
    breadth,
    decoding,
    large_file,
    memory,
    products,
    reading,
    search,
    start_up,
    thresholds,
    training,
)
from benchmarks.harness import DEVICE

MEASURES = {
    "products": products.back_ends,
    "training": training.against_baseline,
    "small": training.small_addition,
    "compile": training.compiled,
    "profile": training.profile,
    "attention": products.attention_in_bf16,
    "overheads": training.overheads,
    "decoding": decoding.against_baseline,
    "thresholds": thresholds.thresholds,
    "learning": accuracy.time_to_accuracy,
    "evaluation": decoding.growth,
    "generation": start_up.generation,
    "reading": reading.growth,
    "large_file": large_file.sudoku,
    "memory": memory.fine_tuning,
    "search": search.sudoku_extreme,
    "decoders": breadth.decoders,
    "commands": breadth.commands,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES), help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes (default: 3)")
    arguments = parser.parse_args()
    device = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU"
    print(f"{device}, {os.cpu_count()} cores, torch {torch.__version__}")
    for name in arguments.only:
        print(f"\n{name}: {MEASURES[name].__doc__}", flush=True)
        MEASURES[name](arguments.rounds)
