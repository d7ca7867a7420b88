"""Kills, signals and other mishaps, with real processes."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from processes import PATIENCE, Job, die, fill_the_disk, last_logged_step, wait_for
from tiny import assert_same_weights, checkpoint_of, metrics_of, tiny_config

import mdm
from mdm.denoiser.transformer import Transformer

ENDLESS = ["--trainer.max_steps", 10**6, "--trainer.log_every_n_steps", 1]


def training(out, *flags):
    return ["train", "--config", tiny_config(), "--out", out, "--skip-evaluation", *flags]


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("masking", ["uniform", "papl", "puma"])
def test_a_killed_run_resumes_bit_for_bit(masking, ranks):
    flags = ["--masking", masking, "--denoiser.dropout", 0.2, "--trainer.accumulate_grad_batches", 2]
    Job(*training("whole", *flags), ranks=ranks).succeed()
    # Killed at step 19, after the save at 15 and the rows of 16 and 18.
    killed = Job(*training("cut", *flags), ranks=ranks, faults=dict.fromkeys(range(ranks), (19, die)))
    assert killed.wait() == [-signal.SIGKILL] * ranks
    assert (checkpoint_of("cut")["step"], last_logged_step("cut")) == (15, 18)
    with Path("cut/metrics.csv").open("a") as metrics:
        metrics.write("1")  # half a line

    assert "no longer exact" not in Job(*training("cut", *flags, "--resume"), ranks=ranks).succeed()
    assert_same_weights("whole", "cut")
    assert checkpoint_of("whole")["best_score"] == checkpoint_of("cut")["best_score"]
    assert [int(row["step"]) for row in metrics_of("cut")] == list(range(2, 25, 2))
    for whole, cut in zip(metrics_of("whole"), metrics_of("cut"), strict=True):
        assert [float(x or 0) for x in cut.values()] == pytest.approx([float(x or 0) for x in whole.values()])


def test_another_device_count_works_and_says_that_it_is_not_exact():
    flags = ["--masking", "puma", "--optimizer.name", "adamw"]
    Job(*training("whole", *flags)).succeed()
    Job(*training("cut", *flags), ranks=2, faults=dict.fromkeys([0, 1], (8, die))).wait()
    assert "no longer exact: processes was 2 and is now 1" in Job("train", "--resume", "--out", "cut").succeed()
    assert_same_weights("whole", "cut", tolerance=1e-5)


def test_resuming_with_changed_settings_names_the_difference(cli, tiny_run):
    shutil.copytree(tiny_run, "run")
    status, _, err = cli("train", "--resume", "--out", "run", "--optimizer.lr", 0.1, "--seed", 4)
    assert status == 2
    assert "seed was 0 and is now 4; optimizer.lr was 0.003 and is now 0.1" in err
    assert Path("run/config.yaml").read_text() == (tiny_run / "config.yaml").read_text()


def test_resuming_on_a_changed_training_file_is_refused(cli):
    Path("sums.txt").write_text("\n".join(f"{number}+1" for number in range(200)))
    assert cli(*training("run", "--data.train_file", "sums.txt"))[0] == 0
    Path("sums.txt").write_text("\n".join(f"{number}+2" for number in range(200)))
    status, _, err = cli("train", "--resume", "--out", "run")
    assert status == 2
    assert "the training problems was" in err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_signal_saves_and_stops_two_ranks_whichever_of_them_gets_it(number):
    saved = 0
    for trial in range(3):
        job = Job(*training("run", "--masking", "puma", *ENDLESS, *["--resume"] * bool(trial)), ranks=2)
        wait_for(lambda after=saved + 4 * trial: last_logged_step("run") > after)
        job.send(number, ranks=[[0, 1], [0], [1]][trial % 3])
        assert job.wait() == [128 + number] * 2, job.output
        assert checkpoint_of("run")["step"] == last_logged_step("run") > saved
        saved = last_logged_step("run")
        assert f"saved at step {saved:,}" in job.output
    assert [int(row["step"]) for row in metrics_of("run")] == list(range(1, saved + 1))


@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)])
def test_a_signal_stops_the_ranks_that_the_command_started_itself(send, number):
    command = [sys.executable, "-m", "mdm", *map(str, training("run", *ENDLESS, "--trainer.devices", 2))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_for(lambda: last_logged_step("run") > 0 or process.poll() is not None)
        send(process.pid, number)
        _, err = process.communicate(timeout=PATIENCE)  # returns once every rank has closed the pipe
    assert process.returncode == 128 + number, err
    assert "2 × cpu" in err
    assert "Traceback" not in err
    assert checkpoint_of("run")["step"] == last_logged_step("run")


def assert_ended_cleanly(job, statuses, message, step):
    assert job.wait() == statuses, job.output
    assert message in job.output
    assert "Traceback" not in job.output
    assert mdm.load_run("run", checkpoint="last").step == step


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_full_disk_spares_the_last_checkpoint(ranks):
    job = Job(*training("run"), ranks=ranks, faults={0: (7, fill_the_disk)})
    assert_ended_cleanly(job, [1] * ranks, "Cannot write run/checkpoints/last.ckpt", step=5)
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["last.ckpt"]


def poison():
    forward = Transformer.forward
    Transformer.forward = lambda *arguments: forward(*arguments) * torch.nan


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_non_finite_loss_is_never_saved(ranks):
    job = Job(*training("run", "--trainer.log_every_n_steps", 100), ranks=ranks, faults={ranks - 1: (7, poison)})
    assert_ended_cleanly(job, [1] * ranks, "stopped being finite by step 10", step=5)


@pytest.mark.parametrize("dead", [0, 1])
def test_a_dead_rank_ends_the_other(dead):
    job = Job(*training("run"), ranks=2, faults={dead: (7, die)})
    statuses = [-signal.SIGKILL if rank == dead else 1 for rank in range(2)]
    assert_ended_cleanly(job, statuses, "Another process of this run has died", step=5)


def exhaust_memory():
    torch.empty(2**60, dtype=torch.uint8)


def test_running_out_of_memory_names_the_flag():
    job = Job(*training("run"), faults={0: (7, exhaust_memory)})
    assert_ended_cleanly(job, [1], "Out of memory. Lower --data.batch_size", step=5)


def test_a_second_run_in_the_same_folder_is_turned_away(cli):
    job = Job(*training("run", *ENDLESS))
    wait_for(lambda: last_logged_step("run") > 0)
    for flags in ([], ["--resume"]):
        status, _, err = cli(*training("run", *ENDLESS, *flags))
        assert status == 2
        assert "Another run is training in run" in err
    job.send(signal.SIGTERM, [0])
    assert job.wait() == [128 + signal.SIGTERM]
    assert mdm.load_run("run").step == last_logged_step("run")
