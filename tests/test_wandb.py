"""The real W&B client, offline."""

import json
import subprocess
import sys
from pathlib import Path

from processes import Job, die, free_port
from tiny import checkpoint_of, tiny_config
from wandb import teardown

import mdm
from mdm.training.loggers import wandb_mode


def test_wandb_gets_config_curves_and_tables_under_one_id_across_a_resume():
    words = ["train", "--config", tiny_config(), "--wandb", "--out", "run"]
    Job(*words, faults={0: (7, die)}).wait()
    Job(*words, "--resume").succeed()

    run_id = checkpoint_of("run")["record"]["run_id"]
    stretches = sorted(Path("run/wandb").glob("offline-run-*"))
    # A name is offline-run-TIME-ID, with a further -1 if both began in the same second.
    assert [stretch.name.split("-")[3] for stretch in stretches] == [run_id, run_id]
    log = (stretches[-1] / f"run-{run_id}.wandb").read_bytes()
    assert all(key in log for key in (b"masking_options", b"train/loss", b"val/hardest/oracle", b"test/oracle/natural"))
    (table,) = stretches[-1].rglob("*.table.json")
    rows = json.loads(Path("run/eval/results.json").read_text())["rows"]
    assert json.loads(table.read_text())["data"] == [list(row.values()) for row in rows]


def test_the_mode_is_wandbs_own_but_offline_without_a_key(monkeypatch):
    """Through wandb's own commands, none of which goes online."""

    def wandb(*words):
        subprocess.run([sys.executable, "-m", "wandb", *words], check=True, capture_output=True)

    def mode():
        teardown()  # so that it reads its settings again
        try:
            return wandb_mode()
        finally:
            teardown()

    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", "netrc")
    monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{free_port()}")
    assert mode() == "offline"
    wandb("login", "--no-verify", "a" * 40)
    assert mode() == "online"
    wandb("offline")
    assert mode() == "offline"


def test_a_run_that_the_user_has_open_is_left_alone():
    import wandb

    with wandb.init() as theirs:
        run = mdm.train(tiny_config(), overrides={"wandb.enabled": True, "trainer.max_steps": 2})
        theirs.log({"mine": 1})  # which a finished run would refuse
        assert (wandb.run, "train/loss" in dict(theirs.summary)) == (theirs, False)
    teardown()
    assert len(list(run.path.glob("wandb/offline-run-*"))) == 1
