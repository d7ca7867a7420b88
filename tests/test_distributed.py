"""Several real processes, on the CPU with gloo over loopback, against one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from processes import PATIENCE, Job, free_port
from tiny import ROOT, assert_same_weights, metrics_of, tiny_config


def training(out, *flags):
    return ["train", "--config", tiny_config(), "--optimizer.name", "adamw", "--out", out, *flags]


@pytest.mark.parametrize("masking", ["uniform", "papl", "puma", "hard_first"])
def test_two_ranks_train_as_one_does_with_or_without_accumulation(masking):
    flags = ["--masking", masking, "--plugin", ROOT / "examples/hard_first_masking.py", "--skip-evaluation"]
    Job(*training("one", *flags)).succeed()
    for parts in (1, 2):
        Job(*training(f"two-{parts}", *flags, "--trainer.accumulate_grad_batches", parts), ranks=2).succeed()
        assert_same_weights("one", f"two-{parts}", tolerance=1e-5)
        for single, shared in zip(metrics_of("one"), metrics_of(f"two-{parts}"), strict=True):
            for name in ("step", "train/loss", "val/loss"):
                assert float(shared[name] or 0) == pytest.approx(float(single[name] or 0), abs=1e-5)


def test_replay_on_several_devices_is_refused_before_any_work(cli):
    status, _, err = cli(*training("two", "--trainer.replay=true", "--trainer.devices=2"))
    assert status == 2
    assert "replay runs on one device" in err
    assert not Path("two").exists()


def test_data_is_generated_once(monkeypatch):
    monkeypatch.setenv("MDM_CACHE", "cache")
    Path("counted.py").write_text(
        "import mdm, mdm.data.splits as generation\n"
        "original = generation.draw\n"
        "def draw(task, seed, split, *rest, **options):\n"
        "    print('drawing', split, flush=True)\n"
        "    return original(task, seed, split, *rest, **options)\n"
        "generation.draw = draw\n"
    )
    assert Job(*training("run", "--plugin", "counted.py"), ranks=2).succeed().count("drawing train") == 1


def test_ranks_placed_by_slurms_variables_train_one_model():
    Job(*training("one")).succeed()
    output = Job(*training("two"), ranks=2, slurm=True).succeed()
    assert output.count("The share solved") == 1
    assert_same_weights("one", "two", tolerance=1e-5)


def test_two_torchrun_nodes_train_one_model(monkeypatch):
    for name, value in {"SLURM_NTASKS": "4", "SLURM_NTASKS_PER_NODE": "4"}.items():
        monkeypatch.setenv(name, value)  # a batch script's variables must not mislead either run
    Job(*training("one", "--masking", "puma")).succeed()
    torchrun = f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {free_port()}".split()
    words = ["-m", "mdm", *map(str, training("two", "--masking", "puma", "--trainer.num_nodes", 2))]
    nodes = [subprocess.Popen([sys.executable, *torchrun, "--node-rank", node, *words]) for node in "01"]
    assert [node.wait(PATIENCE) for node in nodes] == [0, 0]
    assert_same_weights("one", "two", tolerance=1e-5)
    assert json.loads(Path("two/eval/results.json").read_text())["processes"] == 2


def test_a_mistake_that_one_rank_finds_ends_them_all(tiny_run):
    job = Job(*training(tiny_run), ranks=2)
    assert job.wait() == [2, 2]
    assert "never overwritten" in job.output


def test_a_launch_that_does_not_match_the_flags_is_refused(cli, monkeypatch):
    monkeypatch.setitem(os.environ, "WORLD_SIZE", "4")
    status, _, err = cli(*training("run"))
    assert status == 2
    assert "4 process(es) were started" in err
