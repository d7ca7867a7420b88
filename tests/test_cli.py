import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from mdm.tasks.compiled import compiled
from texts import save_bert
from tiny import ROOT, json_lines, tiny_config

import mdm
from mdm.config.building import build_part
from mdm.config.resolve import presets, resolve
from mdm.problem.batch import encode
from mdm.run.starting import build_experiment


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train", "No task is named"),
        ("train --config additoin", "Did you mean 'addition'"),
        ("train --config addition --masking pumba", "Did you mean 'puma'"),
        ("train --config addition --layout grid", "inplace, neighbours, paper, relative, rotary, sequence"),
        ("train --config addition --trainer.max_step 5", "Did you mean 'trainer.max_steps'"),
        ("train --config addition --trianer.max_steps 5", "Did you mean 'trainer'"),
        ("train --config addition --task.digit 5", "Did you mean 'digits'"),
        ("train --config addition --masking.alpha 2", "masking uniform"),
        ("train --config addition --masking_options.pappl.alpha 2", "Did you mean 'papl'"),
        ("train --config addition --masking papl --masking.alpha -1", "masking.alpha: it should be greater"),
        ("train --config addition --masking puma --masking.k_end 1", "below --masking.k_start"),
        ("train --config addition --trainer.max_steps 0", "trainer.max_steps: it should be greater than 0"),
        ("train --config addition --trainer.max_steps", "trainer.max_steps: it should be a valid integer"),
        ("train --config addition --trainer.devices 0", "trainer.devices: it should be greater than 0"),
        ("train --config addition --optimizer.lr nan", "optimizer.lr"),
        ("train --config addition --denoiser.layers 10000000", "denoiser.layers: it is beyond the limit of 1,000"),
        ("train --config addition --denoiser.layers 1e3 --denoiser.width 32768", "and the limit is 20,000,000,000"),
        ("train --config addition --data.train_size 1e12", "data.train_size: it is beyond the limit of 100,000,000"),
        ("train --config addition --data.batch_size 1e40", "data.batch_size: it is beyond the limit"),
        ("train --config addition --trainer.max_steps 1e40", "trainer.max_steps: it should be at most 1e+15"),
        ("train --config addition --trainer.max_steps 1.5e0", "valid integer"),
        ("train --config addition --task.digits 1000000000", "task.digits: it is beyond the limit of 10,000"),
        ("train --config paper/maze --task.size 500", "the limit is 262,144"),
        ("train --config sudoku --task.size 6", "9 or 4"),
        ("evaluate RUN --decoders confidence:per_pass=1e30", "at most 1e+15"),
        ("audit RUN --device tpu", "this machine has cpu"),
        ("train --config addition --seed -1", "seed"),
        ("train --config addition --denoiser.width 30", "multiple of twice"),
        ("train --config addition --trainer.accumulate_grad_batches 5", "global batch"),
        ("train --config addition --trainer.accelerator cuda --trainer.devices 64", "this machine has"),
        ("train --config addition --trainer.num_nodes 2", "torchrun or srun"),
        ("train --config addition --evaluation.decoders [oracel]", "Did you mean 'oracle'"),
        ("train --config addition --evaluation.decoder_options.oracel.score logit", "Did you mean 'oracle'"),
        ("train --config addition --data.train_file missing.csv", "missing.csv"),
        ("train --config addition --data.keep [1,1]", "needs 11 shares"),
        ("train --config addition --data.symmetries true", "no symmetries"),
        ("train --config addition --plugin missing.py", "no such Python file"),
        ("train --config addition --resume", "needs --out"),
        ("train --resume --out missing", "no such folder"),
        ("train --config addition --mask puma", "unrecognized arguments"),
        ("evaluate missing", "no such folder"),
        ("evaluate . ", "no config.yaml"),
        ("evaluate RUN --decoders confidence:score=loudest", "'probability', 'logit', 'margin', 'entropy'"),
        ("evaluate RUN --decoders confidence:margin", "NAME:OPTION=VALUE"),
        ("evaluate RUN --checkpoint worst", "It has: best, last"),
        ("evaluate RUN --data missing.csv", "missing.csv"),
        ("evaluate RUN --optimizer.lr 1", "belongs to training"),
        ("solve RUN 12345+1", "the model holds 4"),
        ("solve RUN twelve", "not a sum"),
        ("inspect sudoko x", "Did you mean 'sudoku'"),
        ("inspect sudoku .", "Is a directory"),
        ("generate addition --count 0", "at least 1"),
        ("generate addition --count 1 --stratum 5", "Choose from"),
        ("generate addition --count 1 --data.batch_size 1", "only --task.OPTION"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2_before_any_work(cli, tiny_run, monkeypatch, command, message):
    monkeypatch.setenv("MDM_CACHE", "cache")
    status, out, err = cli(*command.replace("RUN", str(tiny_run)).split())
    assert (status, out) == (2, "")
    assert message in err
    assert not [*Path().glob("runs/*"), *Path().glob("cache/*")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: [", "not plain, valid YAML"),
        ("- a list", "keys and values"),
        ("task: addition\ntrainer: {max_stpes: 5}", "Did you mean 'trainer.max_steps'"),
        ("task: addition\ntrainer: 5", "trainer"),
        ("task: addition\nformat: 99", "Upgrade"),
        ("task: !!python/object/apply:os.mkdir [made]", "not plain, valid YAML"),
        ("task: os:mkdir", "Unknown task"),
    ],
)
def test_a_faulty_config_file_is_explained_and_runs_no_code(cli, text, message):
    Path("mine.yaml").write_text(text)
    status, _, err = cli("train", "--config", "mine.yaml")
    assert status == 2
    assert message in err
    assert not Path("made").exists()


def test_an_existing_folder_is_never_overwritten(cli, tiny_run):
    shutil.copytree(tiny_run, "run")
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("keep me")
    config = tiny_config()
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for out in ("run", "notes", "notes/mine.txt"):
        status, _, err = cli("train", "--config", config, "--out", out)
        assert status == 2
        assert "never overwritten" in err
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_default_folders_are_numbered_and_the_table_goes_to_standard_output(cli):
    for _ in range(2):
        status, out, _ = cli("train", "--config", tiny_config(), "--trainer.max_steps=2")
    assert status == 0
    assert sorted(path.name for path in Path("runs").iterdir()) == ["tiny-uniform-seed0", "tiny-uniform-seed0-2"]
    assert re.search(r"stratum +n +confidence +oracle +random.*natural +13 .*\[0.0, ", out, re.DOTALL)
    assert "(shortened)" in out


def test_shortening_rescales_the_schedule_except_what_is_set_with_it():
    short = resolve(["paper/addition"], {"trainer.max_steps": 3000, "trainer.save_interval": 77})
    assert (short.optimizer.warmup_steps, short.optimizer.ema_decay) == (20, pytest.approx(0.99))
    assert (short.trainer.val_check_interval, short.trainer.save_interval, short.shortened) == (50, 77, True)
    assert resolve([short.model_dump(mode="json")], {}) == short
    assert not resolve(["paper/addition"], {}).shortened
    assert resolve(["paper/addition"], {"trainer.max_steps": 30}).trainer.val_check_interval == 10


def test_flags_override_files_and_a_masking_brings_the_presets_options(cli):
    Path("mine.yaml").write_text("masking: papl\nseed: 5\noptimizer.lr: 1e-4")
    words = ["train", "--seed", "6", "--config", "paper/maze", "--config", "mine.yaml", "--print-config"]
    config = yaml.safe_load(cli(*words)[1])
    assert (config["seed"], config["optimizer"]["lr"], config["masking"]["alpha"]) == (6, 1e-4, 5)
    Path("papl.yaml").write_text(yaml.safe_dump(config))
    masking = resolve(["papl.yaml"], {"masking": "puma", "masking.k_end": 50}).masking
    assert (masking.options["k_start"], masking.options["k_end"]) == (10, 50)
    assert resolve(["papl.yaml"], {"masking_options.papl.alpha": 2}).masking.options["alpha"] == 2


@pytest.mark.parametrize("preset", [name for name in presets() if name not in ("text", "autoregressive")])
def test_every_preset_builds(preset):
    plan = build_experiment(resolve([preset], {}))
    for masking in ("papl", "puma"):
        settings = resolve([preset], {"masking": masking})
        assert (
            vars(build_part("masking", settings.masking)).items() >= settings.masking_options.get(masking, {}).items()
        )
    assert plan.settings.preset == preset
    batch = encode(plan.layout, [plan.layout.task.generate(np.random.default_rng(0))]).select(slice(None))
    assert plan.denoiser(batch.inputs(batch.maskable), batch.window).isfinite().all()


def test_generate_fills_a_stratum_and_says_when_it_runs_out(cli):
    _, out, _ = cli("generate", "addition", "--count", 5, "--stratum", 28)
    assert [line["stratum"] for line in json_lines(out)] == ["28+"] * 5
    status, out, err = cli("generate", "addition", "--count", 100, "--task.digits", 1)
    assert (status, len(out.splitlines())) == (2, 55)
    assert "Only 55 distinct" in err


@pytest.mark.parametrize("launcher", [["-m", "mdm", "train"], [ROOT / "train.py"], [ROOT / "evaluate.py"]])
def test_help_lists_the_keys_without_importing_torch(launcher):
    done = subprocess.run([sys.executable, "-X", "importtime", *launcher, "--help"], capture_output=True, text=True)
    assert done.returncode == 0
    assert "--evaluation.batch_size 64" in done.stdout
    assert not re.search(r"\| +(torch|numpy|lightning)$", done.stderr, re.MULTILINE)


def test_the_training_commands_in_the_docs_are_accepted(cli):
    pages = "\n".join(path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    commands = re.findall(r"^mdm (train .*--(?:config|task) .*)", pages.replace("\\\n", ""), re.MULTILINE)
    save_bert("bert")  # in place of the models on the Hub
    commands = [re.sub(r"(?<=--denoiser.model )\S+", "bert", command) for command in commands]
    shutil.copytree(ROOT / "examples", "examples")
    Path("mine.yaml").write_text("seed: 1")
    assert len(commands) > 5
    for command in commands:
        status, _, err = cli(*shlex.split(command, comments=True), "--print-config")
        assert status == 0, (command, err)


def test_every_public_name_loads():
    assert all(callable(getattr(mdm, name)) for name in mdm.__all__)


def test_a_count_may_be_written_with_an_exponent(cli):
    Path("mine.yaml").write_text("data: {train_size: 1e6, extra: [1e3]}")
    flags = "--config addition --config mine.yaml --trainer.max_steps 2.5e3 --task.digits 1e1 --trainer.devices 1e0"
    config = yaml.safe_load(cli("train", *flags.split(), "--print-config")[1])
    counts = (
        config["data"]["train_size"],
        config["data"]["extra"],
        config["trainer"]["max_steps"],
        config["task"]["digits"],
    )
    assert counts == (10**6, [1000], 2500, 10)
    assert len(cli("generate", "addition", "--count", "1e1")[1].splitlines()) == 10


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("words", ["generate addition --count 2000", "generate addition --count 1"])
def test_a_full_standard_output_is_a_message(words):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "mdm", *words.split()], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr) == (1, "Error: Cannot write to standard output: No space left on device.\n")


def test_redirected_output_is_utf_8_whatever_the_system_says(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert "σ" in subprocess.check_output([sys.executable, "-m", "mdm", "audit", "--help"]).decode()


def test_the_tasks_import_where_numba_can_cache_nothing(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert compiled(lambda number: number + 1)(1) == 2
