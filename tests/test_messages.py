"""Mistakes and failures that must be named, and not passed over."""

import os
import time
from pathlib import Path

import pytest
import torch
import yaml
from mdm.tasks.addition import Addition
from processes import Job
from scripting import decode
from texts import pairs, pretrained, save_bert
from tiny import TINY, batch_of, noise_for, tiny_config

import mdm
from mdm.config import registry
from mdm.config.code import code_digest
from mdm.data.splits import draw
from mdm.system.cluster import explaining_failures


def fail_and_hang_on_leaving():
    """As under NCCL, where stopping the group waits for the processes that wait for this one."""
    import mdm.system.cluster

    mdm.system.cluster._SECONDS_TO_LEAVE = 1
    torch.distributed.destroy_process_group = lambda: time.sleep(3600)
    print("its own cause", flush=True)
    mdm.system.cluster._leave()
    os._exit(0)


def test_a_rank_that_fails_alone_ends_the_job():
    job = Job("train", "--config", tiny_config(), "--out", "run", ranks=2, faults={1: (3, fail_and_hang_on_leaving)})
    assert job.wait() == [1, 1]
    assert "its own cause" in job.output


def test_an_error_of_nccl_keeps_its_cause(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    with pytest.raises(RuntimeError, match=r"^NCCL error.*/dev/shm"), explaining_failures("--data.batch_size"):
        raise RuntimeError("NCCL error: cannot create a shared memory segment in /dev/shm")


def test_no_kernel_is_fetched_from_the_hub(monkeypatch):
    import transformers

    save_bert("bert")
    load, asked = transformers.AutoModelForMaskedLM.from_pretrained, []
    spy = lambda *arguments, **options: asked.append(options["use_kernels"]) or load(*arguments, **options)  # noqa: E731
    monkeypatch.setattr(transformers.AutoModelForMaskedLM, "from_pretrained", spy)
    mdm.build("text", rows=pairs(), overrides=pretrained())
    assert asked == [False]


def test_the_table_of_coverage_stays_small_for_long_answers(monkeypatch):
    monkeypatch.setattr("mdm.training.coverage._MOST_ENTRIES", 40_000)
    rows = [{"prompt": f"{n}", "answer": "a" * 100, "ranks": "0 1 " * 50} for n in range(200)]
    _, data = mdm.build("text", rows=rows, overrides={"task.order_column": "ranks"})
    from mdm.system.cluster import Cluster
    from mdm.training.coverage import Coverage

    cpu = torch.device("cpu")
    assert Coverage(data.sets, data.training_set_on(cpu), Cluster(cpu)).needs.numel() < 60_000


def test_a_construct_that_returns_is_told_to_yield():
    class Returning(Addition):
        def construct(self, rng, stratum):
            return self.generate(rng)

    with pytest.raises(mdm.UserError, match="should yield"):
        next(draw(Returning(), 0, None, Returning().strata()[0]))


def test_without_validation_a_file_is_not_said_to_serve_three_splits(capsys):
    keys = {"data.validation_size": 0, "trainer.max_steps": 1}
    mdm.train("text", rows=pairs(), overrides=keys, skip_evaluation=True)
    assert "for validation" not in capsys.readouterr().err


def test_a_dry_run_refuses_a_start_that_is_not_there(cli):
    study = {"tasks": {"sums": {"config": str(tiny_config())}}, "arms": {"tuned": {"init_from": "nowhere"}}}
    Path("study.yaml").write_text(yaml.safe_dump(study))
    status, _, err = cli("study", "--config", "study.yaml", "--dry-run")
    assert (status, "nowhere" in err) == (2, True)


def test_revise_refuses_a_model_that_was_not_trained_for_it(tiny_run):
    with pytest.raises(mdm.UserError, match="trained to revise"):
        mdm.load_run(tiny_run).solve("1+2", decoder="revise")


def test_a_repair_that_runs_out_of_rounds_is_counted():
    def never_content(inputs):
        return 9 * torch.nn.functional.one_hot((inputs.tokens.roll(1, dims=1) + 1) % 3, 3).float()

    repair = registry.build("decoder", "repair", {"rounds": 3})
    assert decode(never_content, repair, batch_of([[0] * 31]), noise_for(1)).out_of_budget.tolist() == [True]


def test_a_denoiser_refuses_axes_that_it_cannot_use():
    with pytest.raises(mdm.UserError, match="embedding or rotary axes"):
        mdm.build(TINY, overrides={"task": "maze", "denoiser": "candidates"})


def test_a_plug_ins_hash_is_the_same_under_every_python():
    """Python 3.12 writes f-strings and classes otherwise than 3.11, so the hash is pinned."""
    Path("mine.py").write_text(
        "import mdm\n@mdm.register('pinned')\nclass Pinned(mdm.Masking):\n"
        "    def prepare(self, fresh, step):\n        return f'{fresh!r:>{step}} {\"a\"}'\n"
    )
    registry.load_plugins(["mine.py"])
    assert code_digest(registry.lookup("masking", "pinned"), with_built_in=False) == "9e55635676936fbe"
