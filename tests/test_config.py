"""From stacked configs and flags to settings."""

import pytest
import yaml
from rich.table import Table

from mdm.config import registry
from mdm.config.resolve import resolve
from mdm.system.console import say, stdout

LONGER = {"max_steps": 20_000, "save_interval": 5000, "log_every_n_steps": 200}
STACKED = ["strong/maze", {"preset": "longer", "trainer": LONGER, "optimizer.ema_decay": 0.999}]


def test_shortening_stacked_presets_rescales_what_the_later_one_set():
    whole, short = resolve(STACKED, {}), resolve(STACKED, {"trainer.max_steps": 200})
    assert (whole.optimizer.ema_decay, whole.trainer.max_steps) == (0.999, 20_000)
    assert short.optimizer.ema_decay == pytest.approx(0.9)  # a twentieth of the run, as before
    assert (short.trainer.save_interval, short.trainer.log_every_n_steps) == (50, 2)


def test_a_run_is_shortened_against_the_last_preset_and_not_against_the_users_own_file():
    assert not resolve(STACKED, {}).shortened
    assert resolve(STACKED, {"trainer.max_steps": 10_000}).shortened
    assert resolve([*STACKED, {"trainer.max_steps": 15_000}], {}).shortened
    assert not resolve([*STACKED, {"trainer.max_steps": 5, "preset_steps": 5}], {}).shortened


def test_a_count_that_was_set_without_a_length_stays():
    settings = resolve([*STACKED, {"optimizer.warmup_steps": 70}], {"trainer.max_steps": 200})
    assert settings.optimizer.warmup_steps == 70


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("--evaluation.decoders confidence", "evaluation.decoders", ["confidence"]),
        ("--evaluation.decoders=remask:a=1,b=2", "evaluation.decoders", ["remask:a=1,b=2"]),
        ("--evaluation.decoders confidence oracle --seed 1", "evaluation.decoders", ["confidence", "oracle"]),
        ("--evaluation.decoders [confidence,oracle]", "evaluation.decoders", ["confidence", "oracle"]),
        ("--data.extra 1e3", "data.extra", [1000]),
        ("--data.strata 0 5", "data.strata", [0, 5]),
        ("--optimizer.betas 0.5 0.6", "optimizer.betas", [0.5, 0.6]),
        ("--task listed --task.sizes 3", "task.sizes", [3]),
        ("--task listed --task.sizes [3,4]", "task.sizes", [3, 4]),
        ("--task listed --task.pattern [0-9]", "task.pattern", "[0-9]"),
        ("--task listed --task.pattern {a}-{b}", "task.pattern", "{a}-{b}"),
    ],
)
def test_a_flag_is_read_by_its_type(cli, flags, key, value):
    @registry.register("listed")
    class Listed(registry.lookup("task", "addition")):
        def __init__(self, sizes: tuple[int, ...] = (), pattern: str | None = None): ...

    status, out, err = cli("train", "--config", "addition", *flags.split(), "--print-config")
    assert status == 0, err
    section, name = key.split(".")
    assert yaml.safe_load(out)[section][name] == value


def test_no_escape_in_a_users_text_reaches_the_terminal(capsys):
    text = "a\x1b[2J\x1b]0;title\x07\x9b31m"
    table = Table(text, title=text, width=60)
    table.add_row(text)
    stdout.print(table)
    say(text)
    printed = "".join(capsys.readouterr())
    assert not {"\x1b", "\x07", "\x9b"} & set(printed)
    assert printed.count("a␛[2J") == 4
