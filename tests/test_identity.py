"""What counts as the same experiment: the marks on the settings, and the content of files and code."""

import shutil
import sys
from pathlib import Path

import pytest
from tiny import ROOT, TINY

from mdm.config import registry
from mdm.config.identity import differing_keys, identity, without_paths
from mdm.config.resolve import resolve
from mdm.run.folder import RunFolder
from mdm.run.provenance import data_contents, model_contents

FILES = {
    "plugin.py": '''
import mdm
from mdm.tasks.addition import Addition
from NAME_package import first

@mdm.register("NAME")
class Mine(Addition):
    """Sums."""

    def generate(self, rng):
        import NAME_late
        return Used().generate(rng)  # a comment

class Used(Addition):
    limit = 1

@mdm.register("NAME")
class Order(mdm.Decoder):
    def priority(self, state, logits):
        return logits[..., 0]
''',
    "NAME_package/__init__.py": "",
    "NAME_package/first.py": "from .second import SIZE",
    "NAME_package/second.py": "SIZE = 1",
    "NAME_late.py": "LATE = 1",
    "NAME_unused.py": "UNUSED = 1",
}


def task_digest(name, old="", new=""):
    """Of the plug-in above, with one edit, as a new process would load it."""
    folder = Path(name, new.encode().hex() or "first")
    for file, text in FILES.items():
        path = folder / file.replace("NAME", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace(old, new).replace("NAME", name))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_registered", {kind: {} for kind in registry.BUILT_IN})
        patch.setattr(sys, "path", list(sys.path))
        registry.load_plugins([folder / "plugin.py"])
        for module in [module for module in sys.modules if module.startswith(name)]:
            del sys.modules[module]
        return model_contents(resolve([TINY], {"task": name}))[f"task {name}"]


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("SIZE = 1", "SIZE = 2", True),
        ("LATE = 1", "LATE = 2", True),
        ("limit = 1", "limit = 2", True),
        ("generate(rng)", "generate(rng=rng)", True),
        ("UNUSED = 1", "UNUSED = 2", False),
        ("a comment", "another", False),
        ("Sums.", "Adds.", False),
        ("..., 0", "..., 1", False),
    ],
)
def test_a_plugin_is_known_by_the_code_that_it_runs(old, new, counts):
    assert (task_digest("identified") != task_digest("identified", old, new)) == counts


def identity_with(overrides):
    settings = resolve([TINY], overrides)
    return identity(settings, data_contents(settings))


@pytest.mark.parametrize(
    ("key", "value"),
    [("trainer.fillers", "each"), ("data.kinds", {"x": 1}), ("task.digits", 5), ("init_from", "run"), ("seed", 1)],
)
def test_a_setting_without_a_mark_makes_another_experiment(key, value):
    assert differing_keys(identity_with({}), identity_with({key: value})) == [key]


def test_hardware_logging_and_measures_leave_the_experiment_as_it_is():
    keys = {"trainer.devices": 2, "wandb.enabled": True, "evaluation.elbo": True, "trainer.save_interval": 3}
    assert differing_keys(identity_with({}), identity_with(keys)) == []


def test_a_file_is_known_by_its_content_and_not_by_its_name():
    Path("a.txt").write_text("1+1")
    first = identity_with({"data.train_file": "a.txt"})
    assert differing_keys(first, identity_with({"data.train_file": shutil.copy("a.txt", "b.txt")})) == []
    Path("a.txt").write_text("1+2")
    assert differing_keys(first, identity_with({"data.train_file": "a.txt"})) == ["the content of data.train_file"]


def test_a_stored_config_keeps_the_behaviour_that_it_ran_under():
    stored = RunFolder(ROOT / "tests/fixtures/release-1/puma")
    for settings in (stored.settings(), resolve([stored.config], {})):
        assert settings.trainer.fillers == "each"
        assert settings.evaluation.reveal_fillers
    assert resolve([{"format": 1, "task": "countdown"}], {}).task.options["avoid_public_tests"] is False
    today = resolve([TINY], {})
    assert today.trainer.fillers == "pooled"
    assert not today.evaluation.reveal_fillers


def test_only_paths_lose_their_folders(tmp_path):
    others = ["org/model", "/*+-", "/", "/user/ {prompt}", 3]
    config = {"data": {"train_file": "C:\\Users\\me\\a.csv"}, "task": {"options": [str(tmp_path), *others]}}
    assert without_paths(config) == {"data": {"train_file": "a.csv"}, "task": {"options": [tmp_path.name, *others]}}
