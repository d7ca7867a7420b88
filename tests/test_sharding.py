"""`--trainer.strategy fsdp`, on two real CPU processes."""

import shutil
from pathlib import Path

import pytest
from processes import Job
from texts import pairs, save_bert, write
from tiny import assert_same_weights, metrics_of, tiny_config

import mdm

RECIPES = {
    "muon and puma": "--masking puma --denoiser.layers 2 --trainer.accumulate_grad_batches 2",
    "a carry": "--denoiser looped --denoiser.width 16 --masking rollout --optimizer.name adamw",
    "lora": "--task text --data.train_file pairs.csv --denoiser pretrained --denoiser.model bert --denoiser.lora_rank 2"
    " --denoiser.checkpointing true --denoiser.dtype bfloat16",
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_follows_ddp_resumes_exactly_and_one_process_opens_it(recipe):
    if recipe == "lora":
        save_bert("bert", dropout=0)
        write("pairs.csv", ["prompt", "answer"], [(prompt.ljust(6, "a"), answer) for prompt, answer in pairs()])
    words = ["train", "--config", tiny_config(), *RECIPES[recipe].split(), "--trainer.snapshot_interval", 10]
    words += ["--evaluation.validation_decoders", "[repair:rounds=3]", "--skip-evaluation"]  # it ends when it is done
    for strategy in ("ddp", "fsdp"):
        Job(*words, "--trainer.strategy", strategy, "--out", strategy, ranks=2).succeed()
    assert_same_weights("ddp", "fsdp", tolerance=1e-4)
    for whole, sharded in zip(metrics_of("ddp"), metrics_of("fsdp"), strict=True):
        for name in ("step", "train/loss", "val/loss"):
            assert float(sharded[name] or 0) == pytest.approx(float(whole[name] or 0), abs=1e-4)

    shutil.copytree("fsdp", "resumed")
    Path("resumed/checkpoints/step-10.ckpt").replace("resumed/checkpoints/last.ckpt")
    Job(*words, "--trainer.strategy", "fsdp", "--out", "resumed", "--resume", ranks=2).succeed()
    assert_same_weights("fsdp", "resumed")
    assert mdm.train(out="fsdp", resume=True, extend=2, overrides={"trainer.devices": 1}).results()["rows"]


def test_it_ends_without_an_average_and_with_a_rank_that_has_nothing_to_validate():
    words = ["train", "--config", tiny_config(), "--denoiser.layers", 2, "--optimizer.ema_decay", 0]
    words += ["--data.validation_size", 1, "--data.stratum_size", 0, "--trainer.strategy", "fsdp", "--out", "run"]
    Job(*words, ranks=2).succeed()
    assert mdm.load_run("run", checkpoint="last").step == 24
