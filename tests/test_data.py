from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
import torch
from mdm.tasks.addition import Addition
from tiny import TINY, batches_of, layout_of

from mdm.config.resolve import resolve
from mdm.data import splits
from mdm.data.sets import ProblemSets
from mdm.data.training_set import TrainingSet, rows_of
from mdm.problem.keys import keys_of
from mdm.system.cluster import Cluster

CPU = Cluster(torch.device("cpu"))


def sets_for(**overrides):
    settings = resolve([TINY], {key.replace("__", "."): value for key, value in overrides.items()})
    return ProblemSets.of(settings, layout_of(settings))


def keys(sets, problems):
    return set(keys_of(sets.task, problems).tolist())


def test_splits_stay_apart_when_training_nearly_exhausts_the_problems():
    sets = sets_for(task__digits=2, data__train_size=10_000, data__test_size=300, data__validation_size=300)
    parts = (sets.training, sets.validation.problems, sets.test.problems)
    train, validation, test = ({tuple(sorted(p.prompt.split("+"))) for p in part} for part in parts)
    assert not (train & validation or train & test or validation & test)


def test_the_test_set_is_shared_between_seeds_and_the_training_set_is_not():
    first, second = sets_for(seed=1), sets_for(seed=2)
    assert first.test == second.test != sets_for(data__test_seed=1).test
    assert first.training != second.training


def test_a_training_set_is_the_same_from_workers_and_from_one_process(monkeypatch):
    shared = splits.generate(Addition(), "train", 0, 8500, None)
    monkeypatch.setattr("mdm.system.workers._FEWEST_PARTS", 100)
    assert splits.generate(Addition(), "train", 0, 8500, None) == shared
    assert len(set(shared)) == 8500


def test_a_stratum_that_cannot_be_filled_says_so():
    test = sets_for(task__digits=2, data__stratum_size=100).test
    assert 0 < test.labels.count("2+") < 50  # there are only fifty such sums
    assert test.notes == [f"Stratum 2+ could be filled with only {test.labels.count('2+')} of 100 problems."]


def test_a_cached_set_is_not_generated_again_unless_it_is_damaged(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MDM_CACHE", str(tmp_path))
    first = sets_for().training
    with monkeypatch.context() as patch:
        patch.setattr(Addition, "generate", None)
        assert sets_for().training == first
    (path,) = tmp_path.glob("*.gz")
    path.write_bytes(path.read_bytes()[:-20])
    assert sets_for().training == first
    assert f"{path} is damaged" in capsys.readouterr().err
    assert sets_for(task__digits=5).training != first


def test_a_training_file_is_split_by_hash_and_a_test_file_overrides_that():
    Path("train.txt").write_text("\n".join(f"{a}+{b}" for a in range(30) for b in range(30)))
    alone = sets_for(data__train_file="train.txt")
    assert not keys(alone, alone.training) & keys(alone, alone.test.problems + alone.validation.problems)
    assert "train.txt" in alone.test.source

    Path("test.txt").write_text("\n".join(f"7+{b}" for b in range(30)))
    both = sets_for(data__train_file="train.txt", data__test_file="test.txt")
    assert len(both.test.problems) == 30
    assert not any("7" in problem.prompt.split("+") for problem in both.training + both.validation.problems)


def test_thinning_keeps_the_given_share_of_each_stratum():
    options = {"data__train_size": 4000, "data__strata": [0, 1, 2]}
    before = Counter(min(p.difficulty, 2) for p in sets_for(**options).training)
    after = Counter(min(p.difficulty, 2) for p in sets_for(**options, data__keep=[0.1, 1, 0]).training)
    assert after == {0: pytest.approx(before[0] / 10, rel=0.2), 1: before[1]}


def test_tiers_are_zero_and_then_percentiles_of_the_other_ratings():
    rows = [f"{a},{a + 1},{0 if a % 2 else a // 2 % 100 + 1}" for a in range(4000)]  # half 0, half 1 to 100
    Path("rated.csv").write_text("\n".join(["a,b,rating", *rows]))
    sets = sets_for(data__train_file="rated.csv", data__by_rating=True, data__percentiles=[50, 80, 95])
    assert [stratum.low for stratum in sets.strata] == pytest.approx([0, 1, 50, 80, 95], abs=2)


def test_processes_and_accumulation_only_slice_one_experiment():
    def draws(cluster, parts):
        sets = sets_for()
        data = TrainingSet(sets.layout, sets.training, CPU.device, seed=0, symmetries=False)
        return list(islice(data.batches(23, 8, rows_of(8, parts, cluster)), parts))

    (whole,) = draws(CPU, 1)
    slices = [draw for rank in range(2) for draw in draws(replace(CPU, rank=rank, size=2), 2)]
    assert torch.equal(torch.cat([draw.fresh.tokens for draw in slices]), whole.fresh.tokens)
    assert torch.equal(torch.cat([draw.noise.keys for draw in slices]), whole.noise.keys)
    assert len({draw.dropout_seed for draw in slices}) == 4
    assert len(whole.noise.keys.unique()) == 8


@pytest.mark.parametrize("layout", ["sequence", "inplace"])
def test_symmetries_turn_one_sudoku_into_many_valid_ones(layout):
    settings = resolve([TINY], {"task": "sudoku", "layout": layout, "data.symmetries": True})
    layout = layout_of(settings)
    original = ProblemSets.of(settings, layout).training[0]
    batch = next(batches_of(TrainingSet(layout, [original], CPU.device, seed=0, symmetries=True))).fresh
    assert batch.maskable[:, batch.window].sum() == batch.maskable.sum()
    names, seen = list(layout.token_ids), set()
    for tokens, maskable in zip(batch.tokens.tolist(), batch.maskable, strict=True):
        text = "".join(names[token] for token in tokens)
        prompt = "".join("." if hidden else digit for digit, hidden in zip(text[-81:], maskable[-81:], strict=True))
        assert text in (layout.task.solve(prompt).answer, f"{prompt}={layout.task.solve(prompt).answer}")
        assert layout.task.canonical(prompt) == layout.task.canonical(original.prompt)
        seen.add(prompt)
    assert len(seen) == len(batch)
