"""Runs on_second_device.py in a process of its own, because its device cannot be taken out of torch again."""

import subprocess
import sys

from tiny import ROOT


def test_everything_gives_the_cpus_answers_on_another_device(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}"]
    done = subprocess.run([*command, ROOT / "tests/on_second_device.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
