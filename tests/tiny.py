"""Small things that many tests build on."""

import csv
import html
import json
import re
from pathlib import Path

import torch
import yaml

from mdm.config import registry
from mdm.config.building import build_part
from mdm.config.resolve import resolve
from mdm.data.sets import ProblemSets
from mdm.data.training_set import TrainingSet
from mdm.problem.batch import Batch
from mdm.problem.noise import Noise
from mdm.run.checkpoint import load_checkpoint, weights_of
from mdm.run.starting import build_experiment

ROOT = Path(__file__).parent.parent

HOSTILE = '=1+1 </script><img src=x onerror="document.title=1"> $\\bad$ _50% & {x}'

TINY = {
    "preset": "tiny",
    "task": {"name": "addition", "digits": 4},
    "layout": "inplace",
    "denoiser": {"name": "transformer", "layers": 1, "heads": 2, "width": 16, "expansion": 2},
    "masking_options": {"puma": {"k_start": 2, "k_end": 5, "k_increment": 1}},
    "data": {"batch_size": 8, "train_size": 200, "validation_size": 7, "test_size": 13, "stratum_size": 3},
    "optimizer": {"warmup_steps": 4, "ema_decay": 0.8},
    "trainer": {
        "accelerator": "cpu",
        "precision": "32-true",
        "max_steps": 24,
        "val_check_interval": 12,
        "save_interval": 5,
        "log_every_n_steps": 2,
    },
    "evaluation": {"batch_size": 4, "report": False},
}

# Small enough for a test, and large enough to have every stratum.
SMALL_TASKS = {
    "addition": {"digits": 6},
    "countdown": {"max_number": 13, "max_result": 200},
    "listops": {"max_depth": 3},
    "maze": {"size": 4},
    "program": {"lines": 8},
    "sudoku": {},
}


def tiny_config(folder="."):
    path = Path(folder, "tiny.yaml").absolute()
    path.write_text(yaml.safe_dump(TINY))
    return path


def layout_of(settings):
    return registry.build_layout(settings.layout, build_part("task", settings.task))


def parts_for(overrides):
    """The parts of a run, without Lightning: the setup and the training set."""
    setup = build_experiment(resolve([TINY], overrides))
    problems, symmetries = ProblemSets.of(setup.settings, setup.layout).training, setup.settings.data.symmetries
    return setup, TrainingSet(setup.layout, problems, torch.device("cpu"), seed=0, symmetries=symmetries)


def batches_of(data, size=8):
    return data.batches(0, size, [slice(0, size)])


def batch_of(tokens, maskable=None, ranks=None, vocabulary=3):
    tokens = torch.tensor(tokens)
    return Batch(
        tokens=tokens,
        maskable=torch.ones_like(tokens, dtype=torch.bool) if maskable is None else torch.tensor(maskable).bool(),
        padding=torch.zeros_like(tokens, dtype=torch.bool),
        ranks=torch.zeros_like(tokens) if ranks is None else torch.tensor(ranks),
        context=tokens.new_zeros(*tokens.shape, 0),
        coordinates=tokens.new_zeros(*tokens.shape, 0),
        difficulty=torch.zeros(len(tokens)),
        mask_token=vocabulary,
        window=slice(None),
    )


def noise_for(rows, seed=0):
    return Noise(torch.randint(2**62, (rows,), generator=torch.Generator().manual_seed(seed)))


def checkpoint_of(run, name="last"):
    """The parts of a checkpoint that tests look at, in any format. `run` is a run folder or the file itself."""
    stored = load_checkpoint(Path(run) if Path(run).is_file() else Path(run, "checkpoints", f"{name}.ckpt"))
    weights = {"weights": weights_of(stored, "raw"), "ema": weights_of(stored, "ema")}
    training = {"masking": stored["mdm"]["training"]["masking"], "optimizer": stored["optimizer_states"][0]}
    return {"step": stored["global_step"], **stored["mdm"], **weights, **training}


def metrics_of(run):
    return list(csv.DictReader(Path(run, "metrics.csv").read_text().splitlines()))


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_same_weights(run, other, *, tolerance=0.0):
    first, second = checkpoint_of(run), checkpoint_of(other)
    assert first["step"] == second["step"]
    if "origin" in first["masking"] and "origin" not in second["masking"]:  # the oldest checkpoints lack it
        del first["masking"]["origin"]
    for part in ("weights", "ema", "masking"):
        torch.testing.assert_close(first[part], second[part], rtol=0, atol=tolerance)


def text_of_page(path):
    """What a reader sees of a report: no tags, scripts or styles."""
    page = re.sub(r"<(script|style).*?</\1>|<[^>]*>", "", Path(path).read_text(encoding="utf-8"), flags=re.DOTALL)
    return " ".join(html.unescape(page).split())


def assert_same_predictions(folder, released):
    """In all the keys that the release wrote."""
    ours, theirs = (json_lines(Path(each, "predictions.jsonl").read_text()) for each in (folder, released))
    decoders = {line["decoder"] for line in ours}
    theirs = [line for line in theirs if line["decoder"] in decoders]
    assert [{key: own[key] for key in line} for own, line in zip(ours, theirs, strict=True)] == theirs
