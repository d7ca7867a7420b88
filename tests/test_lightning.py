"""The module and the data module under a stock Trainer, through public names alone."""

import csv
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from mdm.tasks.addition import Addition
from processes import PATIENCE, free_port
from tiny import ROOT, TINY, assert_same_weights, checkpoint_of, json_lines, metrics_of

import mdm
from mdm.decoding.confidence import Confidence
from mdm.denoiser.transformer import Transformer
from mdm.masking.puma import PUMA
from mdm.masking.uniform import Uniform

HARD_CASE = {"masking": "puma", "denoiser.dropout": 0.2}


def trainer_with(*callbacks, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    return lightning.Trainer(**{"max_steps": 24, "accelerator": "cpu", **quiet, **options}, callbacks=list(callbacks))


def fitted(*callbacks, overrides=None, ckpt_path=None, **options):
    module, data = mdm.build(TINY, overrides=overrides)
    trainer = trainer_with(*callbacks, **options)
    trainer.fit(module, data, ckpt_path=ckpt_path)
    return trainer, module, data


def logged(logger, name):
    rows = csv.DictReader(Path(logger.log_dir, "metrics.csv").read_text().splitlines())
    return {int(row["step"]) + 1: float(row[name]) for row in rows if row[name]}


def assert_equal_modules(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_a_stock_trainer_trains_logs_and_scores_as_mdm_train_does(tiny_run):
    logger = CSVLogger("logs")
    trainer, module, data = fitted(LearningRateMonitor(), logger=logger, log_every_n_steps=2)
    torch.testing.assert_close(module.denoiser.state_dict(), checkpoint_of(tiny_run)["weights"], rtol=0, atol=0)
    for name in ("train/loss", "train/lr", "val/loss", "val/hardest/oracle"):
        ours = {int(row["step"]): float(row[name]) for row in metrics_of(tiny_run) if row[name]}
        assert logged(logger, name) == pytest.approx(ours)
    (validated,) = trainer.validate(module, data, verbose=False)
    last = metrics_of(tiny_run)[-1]
    assert validated == pytest.approx({name: float(last[name]) for name in last if name.startswith("val/")})

    rows = mdm.evaluate(tiny_run, checkpoint="last", out="eval")["rows"]
    (tested,) = trainer.test(module, data, verbose=False)
    by_token = {
        row["decoder"]: tested.pop(f"test/token_accuracy/{row['decoder']}") for row in rows if row["kind"] == "natural"
    }
    for decoder, share in by_token.items():  # every sum has as many digits
        own = [row for row in rows if row["decoder"] == decoder]
        assert share == pytest.approx(
            sum(row["n"] * row["token_accuracy"] for row in own) / sum(row["n"] for row in own)
        )
    assert tested == pytest.approx({f"test/{row['stratum']}/{row['decoder']}": row["solved"] for row in rows})
    predicted = [{"format": 1} | record for batch in trainer.predict(module, data) for record in batch]
    stored = json_lines(Path("eval/predictions.jsonl").read_text())
    assert sorted(predicted, key=lambda record: (record["decoder"], record["id"])) == stored


@pytest.mark.filterwarnings("error:.*resuming from")
@pytest.mark.parametrize("parts", [1, 2])
def test_ckpt_path_resumes_exactly_from_any_step_and_logs_the_same(parts):
    options = {"overrides": HARD_CASE, "accumulate_grad_batches": parts, "log_every_n_steps": 5}
    every = ModelCheckpoint("all", "{step}", every_n_train_steps=1, save_top_k=-1)
    validated, whole_log = ModelCheckpoint("validated", "{step}", save_top_k=-1), CSVLogger("whole")
    _, whole, _ = fitted(every, validated, logger=whole_log, **options)
    for path, step in (("all/step=2", 2), ("all/step=12", 12), ("validated/step=12", 12), ("all/step=15", 15)):
        log = CSVLogger("resumed")
        trainer, resumed, _ = fitted(ckpt_path=f"{path}.ckpt", logger=log, **options)
        assert trainer.global_step == 24
        assert_equal_modules(resumed, whole)
        for name in ("train/loss", "train/lr", "val/loss"):
            assert logged(log, name) == {at: value for at, value in logged(whole_log, name).items() if at > step}


def test_the_schedule_is_as_long_as_the_trainer_says_or_else_the_config():
    logger = CSVLogger("logs")
    trainer, _, _ = fitted(max_steps=40, logger=logger, log_every_n_steps=1)
    rates = logged(logger, "train/lr")
    assert [rates[step] for step in (1, 21, 31, 40)] == pytest.approx([0.003 / 4, 0.003, 0.0015, 0.003 / 20])
    assert list(logged(logger, "val/loss")) == [12, 24, 36, 40]
    trainer.save_checkpoint("finished.ckpt")
    assert fitted(max_steps=45, ckpt_path="finished.ckpt")[0].global_step == 45
    assert fitted(max_steps=-1, max_epochs=3)[0].global_step == 24


def test_the_trainers_own_clipping_and_validation_interval_come_first():
    logger = CSVLogger("logs")
    trainer, _, _ = fitted(overrides={"optimizer": "adamw"}, max_steps=1, gradient_clip_val=0.01)
    moments = [state["exp_avg"].flatten() for state in trainer.optimizers[0].state.values()]
    assert torch.cat(moments).norm().item() == pytest.approx(0.1 * 0.01, rel=1e-3)
    fitted(val_check_interval=10, logger=logger)
    assert list(logged(logger, "val/loss")) == [10, 20, 24]


def test_early_stopping_stops_and_the_checkpoint_opens_alone(cli):
    best = ModelCheckpoint("saved", monitor="val/loss")
    trainer, module, _ = fitted(best, EarlyStopping("val/loss", min_delta=10, patience=1), max_steps=100)
    assert trainer.global_step == 24
    path = shutil.move(best.best_model_path, "model.ckpt")
    assert "class_path" not in str(torch.load(path, weights_only=True))
    assert_equal_modules(mdm.DiffusionModule.load_from_checkpoint(path), module)
    run = mdm.load_run(path)
    torch.testing.assert_close(run.denoiser.state_dict(), module.ema.state_dict(), rtol=0, atol=0)
    assert cli("solve", path, "958+47")[1].endswith(f"\n{run.solve('958+47')}\n")
    assert cli("evaluate", path)[0] == 0
    assert run.results()["training"]["steps"] == 24


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_the_trainers_precision_is_followed_and_logits_stay_float32(precision, tiny_run):
    logger, types = CSVLogger("logs"), set()
    module, data = mdm.build(TINY)
    for network in (module.denoiser, module.ema):
        network.register_forward_hook(lambda _, __, logits: types.add(logits.dtype))
    trainer_with(precision=precision, logger=logger, log_every_n_steps=2).fit(module, data)
    ours, plain = list(logged(logger, "train/loss").values()), [float(r["train/loss"]) for r in metrics_of(tiny_run)]
    assert ours != plain
    assert ours == pytest.approx(plain, abs=0.05)
    assert types == {torch.float32}


def test_own_objects_train_and_their_checkpoint_names_them():
    data = mdm.TaskDataModule(Addition(digits=4), "inplace", batch_size=8, train_size=50, validation_size=4)
    denoiser = Transformer(data.layout.specification, layers=1, heads=2, width=16)
    decoders = {"eager": Confidence(per_pass=2)}
    module = mdm.DiffusionModule(data.layout, denoiser, PUMA(k_end=4), decoders=decoders, config={"optimizer.lr": 0.01})
    trainer = trainer_with(max_steps=3)
    trainer.fit(module, data)
    assert "val/natural/eager" in trainer.callback_metrics
    trainer.save_checkpoint("own.ckpt")
    config = mdm.load_run("own.ckpt").config
    named = config["task"]["digits"], config["layout"], config["denoiser"]["width"], config["masking"]["k_end"]
    assert (*named, config["data"]["train_size"], config["optimizer"]["lr"]) == (4, "inplace", 16, 4, 50, 0.01)
    assert_equal_modules(mdm.DiffusionModule.load_from_checkpoint("own.ckpt"), module)


def test_a_class_without_a_name_must_be_passed_to_load_its_checkpoint():
    class Mine(Transformer):
        pass

    data = mdm.TaskDataModule(Addition(digits=4), train_size=50, validation_size=2, stratum_size=0)
    module = mdm.DiffusionModule(data.layout, Mine(data.layout.specification, layers=1, width=16), Uniform())
    trainer = trainer_with(max_steps=1)
    trainer.fit(module, data)
    trainer.save_checkpoint("own.ckpt")
    with pytest.raises(mdm.UserError, match=r"class Mine.*denoiser=\.\.\."):
        mdm.DiffusionModule.load_from_checkpoint("own.ckpt")
    fresh = Mine(data.layout.specification, layers=1, width=16)
    assert_equal_modules(mdm.DiffusionModule.load_from_checkpoint("own.ckpt", denoiser=fresh), module)


def test_parts_that_do_not_belong_together_are_refused():
    module, data = mdm.build(TINY)
    with pytest.raises(mdm.UserError, match="different layouts"):
        trainer_with().fit(module, mdm.TaskDataModule(Addition(digits=4), "sequence"))
    with pytest.raises(mdm.UserError, match=r"trainer\.fit\(module, data\)"):
        trainer_with().fit(module, data.train_dataloader())
    with pytest.raises(mdm.UserError, match="global batch"):
        trainer_with(accumulate_grad_batches=3).fit(module, data)
    with pytest.raises(mdm.UserError, match=r"Did you mean 'data\.batch_size'"):
        mdm.TaskDataModule(Addition(), batchsize=3)


def test_each_side_resumes_the_others_checkpoints_and_those_of_format_1():
    release = ROOT / "tests/fixtures/release-1"
    module, data = mdm.build(release / "puma/config.yaml")
    trainer = trainer_with(ModelCheckpoint("saved", "{step}", every_n_train_steps=20))
    trainer.fit(module, data, ckpt_path=release / "unfinished/checkpoints/last.ckpt")
    torch.testing.assert_close(module.ema.state_dict(), checkpoint_of(release / "puma")["ema"], atol=1e-4, rtol=0)
    loaded = mdm.DiffusionModule.load_from_checkpoint(release / "puma/checkpoints/last.ckpt")
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), atol=1e-4, rtol=0)

    shutil.copytree(release / "unfinished", "run")
    shutil.copy("saved/step=20.ckpt", "run/checkpoints/last.ckpt")
    mdm.train(out="run", resume=True, skip_evaluation=True)
    torch.testing.assert_close(checkpoint_of("run")["weights"], module.denoiser.state_dict(), atol=0, rtol=0)

    shutil.copy(release / "puma/checkpoints/last.ckpt", "alone.ckpt")
    with pytest.raises(mdm.UserError, match="format 1, which holds no settings"):
        mdm.load_run("alone.ckpt")


def test_mdm_train_takes_callbacks_and_a_logger(tiny_run):
    logger, stop = CSVLogger("logs"), EarlyStopping("val/loss", min_delta=10, patience=1)
    overrides = {"trainer.max_steps": 99, "trainer.val_check_interval": 5}
    run = mdm.train(TINY, overrides=overrides, callbacks=[stop, ModelCheckpoint("mine")], logger=logger)
    assert checkpoint_of(run.path)["step"] == mdm.load_run(next(Path("mine").iterdir())).step == 10
    assert list(logged(logger, "val/loss")) == [5, 10]
    assert list(logged(logger, "test/natural/oracle").values()) == [run.results()["rows"][5]["solved"]]
    assert_same_weights(tiny_run, mdm.train(TINY, callbacks=LearningRateMonitor(), skip_evaluation=True).path)


def test_a_callback_whose_state_could_not_be_loaded_is_refused_before_training():
    @dataclass(eq=False)
    class Keeper(lightning.Callback):
        def state_dict(self):
            return {"where": Path("here")}

    with pytest.raises(mdm.UserError, match=r"would hold pathlib.*PosixPath"):
        mdm.train(TINY, callbacks=[Keeper()])


def test_training_after_an_evaluation_under_inference_mode():
    module, data = mdm.build(TINY, overrides={"optimizer.ema_decay": 0, "evaluation.batch_size": 8})
    trainer = trainer_with(max_steps=2, num_sanity_val_steps=0, limit_test_batches=1)
    trainer.test(module, data, verbose=False)  # its last batch has the positions of a training batch
    trainer.fit(module, data)
    assert trainer.global_step == 2


TWO_PROCESSES = """
import json, sys, lightning, mdm
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

def run(**fit):
    module, data = mdm.build(json.loads(sys.argv[1]), overrides={"masking": "puma", "optimizer": "adamw"})
    callbacks = [ModelCheckpoint("saved", "{step}", save_top_k=-1), EarlyStopping("val/loss")]
    trainer = lightning.Trainer(max_steps=24, accelerator="cpu", devices=2, callbacks=callbacks, logger=False)
    trainer.fit(module, data, **fit)
    return trainer, module, data

run()
trainer, module, data = run(ckpt_path="saved/step=12.ckpt")
found = trainer.validate(module, data)[0] | trainer.test(module, data)[0], trainer.predict(module, data)
json.dump(found, open(f"rank{trainer.global_rank}.json", "w"))
"""


def test_two_processes_fit_resume_and_count_every_problem_once(monkeypatch):
    monkeypatch.setenv("MASTER_PORT", str(free_port()))
    Path("script.py").write_text(TWO_PROCESSES)
    subprocess.run([sys.executable, "script.py", json.dumps(TINY)], check=True, timeout=PATIENCE)
    assert_same_weights("saved/step=24.ckpt", "saved/step=24-v1.ckpt")
    trainer, module, data = fitted(overrides={"masking": "puma", "optimizer": "adamw"})
    torch.testing.assert_close(module.ema.state_dict(), checkpoint_of("saved/step=24.ckpt")["ema"], atol=1e-5, rtol=0)
    (first, ours), (second, theirs) = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2))
    assert first == second == pytest.approx(trainer.validate(module, data)[0] | trainer.test(module, data)[0], abs=1e-5)
    assert theirs[-1] == []  # 25 problems make seven batches
    dealt = [batch for pair in zip(ours, theirs, strict=True) for batch in pair if batch]
    assert dealt == trainer.predict(module, data)
