"""Studies of tiny runs, in real processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from processes import PATIENCE, Job, last_logged_step, wait_for
from tiny import TINY, assert_same_weights, checkpoint_of, tiny_config

import mdm
from mdm.data.sets import ProblemSets
from mdm.run.starting import build_experiment
from mdm.study.design import jobs_of, load_study, studies
from mdm.study.launch import Command, gpus_to_use, local_slots, minutes_of

BREAKS = """
import os, mdm
from mdm.masking.uniform import Uniform

@mdm.register("breaks")
class Breaks(Uniform):
    def observe(self, state, logits, step):
        if step.progress > 0.5 and not os.path.exists("mended"):
            raise RuntimeError("it broke")
"""

# Stands in for SLURM: it starts an array of two jobs at once, and always says that they are running.
SCHEDULER = {
    "sbatch": """
        cp "$1" submitted.sh
        for task in 0 1; do
            SLURM_JOB_ID=8$task SLURM_ARRAY_JOB_ID=7 SLURM_ARRAY_TASK_ID=$task bash submitted.sh &>job$task.log &
        done
        echo "Submitted batch job 7"
    """,
    "srun": 'while [[ $1 == --* ]]; do [[ $1 == --unbuffered ]] || shift; shift; done; exec "$@"',
    "sacct": "printf 'JobID|State|NodeList\\n7_0|RUNNING|here\\n7_1|RUNNING|here\\n'",
}


def study_file(**keys):
    study = {"tasks": {"sums": {"config": tiny_config().name}}, "arms": {"uniform": None}, "seeds": [0]} | keys
    Path("mine.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return "mine.yaml"


def test_a_study_survives_a_failed_run_then_resumes_it_and_skips_the_rest(cli, tiny_run):
    Path("breaks.py").write_text(BREAKS)
    arms = {"uniform": None, "$(α) = 1/2": {"masking": "breaks"}}
    command = ("study", "--config", study_file(arms=arms), "--plugin", "breaks.py", "--out", "out", "--jobs", 2)
    status, out, err = cli(*command)
    assert status == 1
    assert "1 of 2 runs failed" in err
    assert "confidence" in out
    summary = json.loads(Path("out/study.json").read_text())
    assert summary["failed"] == [{"task": "sums", "arm": "$(α) = 1/2", "seed": 0, "cause": "RuntimeError: it broke"}]
    assert "failed and is left out" in Path("out/report.html").read_text()
    assert [line.split()[0] for line in cli(*command, "--dry-run")[1].splitlines()] == ["finished", "begun"]

    Path("mended").touch()
    finished = Path("out/runs/sums/uniform/seed0/eval/results.json").stat().st_mtime_ns
    assert cli(*command)[0] == 0
    assert Path("out/runs/sums/uniform/seed0/eval/results.json").stat().st_mtime_ns == finished
    summary = json.loads(Path("out/study.json").read_text())
    first, second = summary["runs"]
    assert (summary["failed"], second["arm"]) == ([], "$(α) = 1/2")
    assert "from step 12" in next(Path("out/jobs/sums").glob("=*/seed0.log")).read_text()
    assert [run["results"]["training"]["passes"] for run in (first, second)] == [24, 24]
    assert_same_weights(Path("out", second["run"]), tiny_run)

    status, _, err = cli(*command, "--optimizer.lr", 0.1)
    assert (status, "another experiment: optimizer.lr" in err) == (2, True)
    shutil.rmtree("out/runs")
    assert cli("report", "out/study.json")[0] == 0  # the summary alone is enough


def test_a_run_is_not_finished_once_its_training_file_is_another(cli):
    for name in ("a.txt", "b.txt"):
        Path(name).write_text("".join(f"{n}+{n + ord(name[0])}\n" for n in range(200)))
    command = ("study", "--config", study_file(), "--out", "out", "--dry-run", "--data.train_file")
    mdm.train(tiny_config(), overrides={"data.train_file": "a.txt"}, out="out/runs/sums/uniform/seed0")
    assert [cli(*command, name)[1].split()[0] for name in ("a.txt", "b.txt")] == ["finished", "begun"]
    Path("a.txt").write_text("1+1")
    assert cli(*command, "a.txt")[1].startswith("begun")


def test_strata_cut_by_percentiles_are_the_same_for_every_seed():
    jobs = jobs_of(load_study(study_file(seeds=[0, 1, 2])), {"data.percentiles": [50, 90]})
    first, *others = (ProblemSets.of(job.settings, build_experiment(job.settings).layout).test for job in jobs)
    assert others == [first, first]


def test_sigterm_saves_the_runs_and_the_folder_is_locked_meanwhile(cli):
    command = ["study", "--config", study_file(), "--out", "out", "--trainer.max_steps", "100000"]
    command += ["--trainer.log_every_n_steps", "1"]
    study, run = subprocess.Popen([sys.executable, "-m", "mdm", *command]), "out/runs/sums/uniform/seed0"
    try:
        wait_for(lambda: last_logged_step(run) > 3)
        assert "Another study is running" in cli(*command)[2]
    finally:
        study.send_signal(signal.SIGTERM)
    assert study.wait(PATIENCE) == 143
    assert checkpoint_of(run)["step"] == last_logged_step(run)


def test_slurm_gets_the_parameters_and_runs_the_jobs(cli, tmp_path, monkeypatch, tiny_run):
    Path("bin").mkdir()
    for name, script in SCHEDULER.items():
        Path("bin", name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    config = study_file(seeds=[1, 0], slurm={"gpus_per_node": 1})
    assert (
        cli(
            "study",
            "--config",
            config,
            "--out",
            "out",
            "--slurm",
            "--slurm.partition",
            "short",
            "--slurm.time",
            "04:00:00",
        )[0]
        == 0
    )
    assert {"#SBATCH --partition=short", "#SBATCH --time=240", "#SBATCH --gpus-per-node=1"} <= set(
        Path("submitted.sh").read_text().splitlines()
    )
    assert_same_weights("out/runs/sums/uniform/seed0", tiny_run)

    assert "partitoin" in cli("study", "--config", config, "--slurm", "--slurm.partitoin", "x")[2]
    monkeypatch.setitem(sys.modules, "submitit", None)
    assert "Install the extra" in cli("study", "--config", config, "--slurm")[2]


def test_arms_of_one_seed_start_from_the_same_weights():
    arms = {name: {"masking": name} for name in ("uniform", "puma")}
    jobs = jobs_of(load_study(study_file(arms=arms, seeds=[3, 4])), {})
    weights = [
        torch.nn.utils.parameters_to_vector(build_experiment(job.settings).denoiser.parameters()) for job in jobs
    ]
    assert [torch.equal(weights[0], other) for other in weights[1:]] == [True, False, False]


def test_each_gpu_or_group_of_gpus_gets_one_run(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")

    def shares(devices, jobs, chosen=None, runs_per_gpu=1):
        slots = local_slots(gpus_to_use(chosen, 4), devices, jobs, runs_per_gpu)
        return [slot["CUDA_VISIBLE_DEVICES"] for slot in slots]

    assert shares(1, None, chosen=[3, 1], runs_per_gpu=3) == list("757575")
    with pytest.raises(mdm.UserError, match="--gpus 4: this process sees 4"):
        shares(1, None, chosen=[4])
    with pytest.raises(mdm.UserError, match="takes 2 GPUs, and --gpus names 1"):
        shares(2, None, chosen=[0])

    assert (shares(1, None), shares(2, None), shares(2, 3)) == (list("4567"), ["4,5", "6,7"], ["4,5", "6,7", "4,5"])
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    assert {slot["OMP_NUM_THREADS"] for slot in local_slots(None, 1, None)} == {"7"}
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert {slot["OMP_NUM_THREADS"] for slot in local_slots(None, 1, None)} == {"1"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"arms": {"a": None, "b": {"trainer.max_steps": 9}}}, "'a' and 'b' differ in trainer.max_steps"),
        ({"arms": {"a": None, "b": {"data": {"test_seed": 1}}}}, "differ in data.test_seed"),
        ({"arms": {"a": {"seed": 1}}}, "List them under `seeds`"),
        ({"arms": {0.5: {"masking": "pmua"}}}, "arm '0.5': Unknown masking 'pmua'"),
        ({"arms": {"a": {"evaluation.decoders": ["sure"]}}}, "Unknown decoder 'sure'"),
        ({"arms": {"a": {"init_from": {"arm": "b"}}, "b": None}}, "Unknown arm above this one, to start from: 'b'"),
        ({"arms": {"a": {"init_from": "nowhere"}}}, "nowhere is not a run"),
        ({"arms": {}}, "Bad value for arms"),
        ({"seed": [1]}, "Did you mean 'seeds'"),
        ({"tasks": ["adition"]}, "Did you mean 'addition'"),
    ],
)
def test_a_faulty_study_is_refused_before_any_work(cli, keys, message):
    for flags in ([], ["--dry-run"]):
        status, _, err = cli("study", "--config", study_file(**keys), *flags)
        assert (status, Path("runs").exists()) == (2, False)
        assert message in err


def test_a_folder_of_other_things_is_left_alone(cli):
    assert "is not a study" in cli("study", "--config", study_file(), "--out", ".")[2]


@pytest.mark.parametrize("name", studies())
def test_every_shipped_study_builds(name):
    study = load_study(name)
    Path("pairs.csv").write_text("prompt,answer\nab,ba\ncd,dc\n")
    flags = {"data.train_file": "pairs.csv"} if name == "studies/text" else {}
    assert len(jobs_of(study, flags)) == len(study.tasks) * len(study.arms) * len(study.seeds) >= 3


def test_a_run_is_not_finished_once_the_source_of_its_plugin_has_changed():
    Path("breaks.py").write_text(BREAKS)
    Path("mended").touch()
    words = [
        "study",
        "--config",
        study_file(arms={"own": {"masking": "breaks"}}),
        "--plugin",
        "breaks.py",
        "--out",
        "o",
    ]
    flags = ["--config", tiny_config(), "--masking", "breaks", "--plugin", "breaks.py"]
    Job("train", *flags, "--out", "o/runs/sums/own/seed0").succeed()
    Path("o/.study.lock").touch()
    assert Job(*words, "--dry-run").succeed().startswith("finished")
    Path("breaks.py").write_text(BREAKS.replace("0.5", "0.6"))
    for job in (Job(*words, "--dry-run"), Job(*words)):
        assert (job.wait(), "the content of masking breaks was" in job.output) == ([2], True)
    assert Job(*words, "--dry-run", "--allow-changes").succeed().splitlines()[-1].startswith("trained")


def test_an_arm_starts_from_the_run_of_its_seed_in_another_arm(cli):
    arms = {
        "start": {"trainer.max_steps": 6, "task.zeros": 0.5},
        "puma": {"masking": "puma", "init_from": {"arm": "start"}},
    }
    assert cli("study", "--config", study_file(arms=arms, seeds=[3]), "--out", "out")[0] == 0
    by_hand = mdm.train(tiny_config(), overrides={"masking": "puma", "seed": 3}, init_from="out/runs/sums/start/seed3")
    assert_same_weights("out/runs/sums/puma/seed3", by_hand.path)
    assert [run.get("starts_from") for run in json.loads(Path("out/study.json").read_text())["runs"]] == [None, "start"]

    again = ("study", "--config", study_file(arms=arms, seeds=[3]), "--out", "out", "--evaluation.decoders", "random")
    assert cli(*again)[0] == 0  # a new evaluation of the start is no new start
    assert cli(*again, "--dry-run")[1].count("finished") == 2
    arms = {
        "other": {"trainer.max_steps": 4, "task.zeros": 0.5},
        "puma": arms["puma"] | {"init_from": {"arm": "other"}},
    }
    status, _, message = cli("study", "--config", study_file(arms=arms, seeds=[3]), "--out", "out")
    assert status != 0
    assert "the content of init_from was" in message


def test_a_time_limit_in_any_of_slurms_forms_becomes_minutes():
    Path("mine.yaml").write_text("tasks: [addition]\narms: {a: }\nslurm: {time: 12:00:00}")
    limits = [90, "90", "2:30", load_study("mine.yaml").slurm["time"], "1-2", "1-02:03", "1-02:03:04"]
    assert list(map(minutes_of, limits)) == [90, 90, 3, 720, 1560, 1563, 1564]
    with pytest.raises(mdm.UserError, match="should be minutes"):
        minutes_of("4h")


@pytest.mark.parametrize("number", [signal.SIGUSR2, signal.SIGTERM], ids=["time limit", "pre-emption"])
def test_a_slurm_job_that_is_signalled_saves_its_run_and_is_queued_again(tmp_path, monkeypatch, number):
    from submitit.core.utils import DelayedSubmission

    Path("scontrol").write_text('#!/usr/bin/env bash\necho "$@" > requeued\n')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    endless = {"trainer.max_steps": 10**6, "trainer.log_every_n_steps": 1, "trainer.save_interval": 10**6}
    Path("job.yaml").write_text(yaml.safe_dump(TINY | endless))
    submission = DelayedSubmission(Command(Path("job.yaml"), Path("run"), Path("job.log"), ()))
    submission.set_timeout(240, 3)
    submission.dump("7_submitted.pkl")
    code = "import mdm.study.launch as l, submitit.core.submission as s; l._KILL_WAIT = 0; s.process_job('.')"
    with subprocess.Popen([sys.executable, "-c", code]) as job:
        wait_for(lambda: last_logged_step("run") > 3 or job.poll() is not None)
        job.send_signal(number)
        job.wait(PATIENCE)
    assert Path("requeued").read_text() == "requeue 7\n"
    assert checkpoint_of("run")["step"] == last_logged_step("run") > 3
