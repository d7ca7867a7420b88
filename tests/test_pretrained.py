"""Pretrained models as denoisers: loading, prompts, what is stored, exports and audits."""

import gc
import shutil
from pathlib import Path

import pytest
import torch
from texts import QUICK, pairs, pretrained, save_bert, save_with_own_code, write
from tiny import checkpoint_of, json_lines

import mdm
from mdm.api import training
from mdm.config.migrations import upgraded_config
from mdm.denoiser.pretrained import Pretrained
from mdm.problem.batch import encode


def as_it_is(rows, keys=(), **options):
    file = write("test.csv", ["prompt", "answer"], rows)
    keys = pretrained(**options) | {"data.test_file": file, "evaluation.decoders": ["confidence"]} | dict(keys)
    return mdm.train("text", overrides=keys, skip_training=True, trust_remote_code=True)


def answer_logits(run, prompts):
    batch = encode(run._model.layout, prompts).select(slice(None))
    return run.denoiser(batch.inputs(batch.maskable), slice(None))[batch.maskable].unflatten(0, (len(prompts), -1))


def test_bert_gives_its_own_logits():
    theirs = save_bert("bert")
    run = mdm.train("text", rows=pairs(), overrides=pretrained(), skip_training=True)
    assert (run.step, run.results()["step"], run.config["optimizer"]["lr"]) == (0, 0, 1e-4)
    logits = answer_logits(run, ["ab z", "abcdab"])[0]  # z is not in the file, and the first is padded
    ids = torch.tensor([[2, 5, 22 + 1, 9, 3, *[4] * 6]])  # [CLS] a ##b z [SEP], and six masks
    columns = run._model.layout.tokenizer.ids_of(["<end>", "a", "##d"])
    torch.testing.assert_close(logits[:, columns], theirs(input_ids=ids).logits[0, 5:, [3, 5, 25]])


@pytest.mark.parametrize(("kind", "shift"), [("llada", 0), ("Dream", 1)])
def test_a_model_with_its_own_code_gives_its_own_logits_for_its_chat_whatever_the_padding(kind, shift):
    theirs, tokenizer = save_with_own_code("bert", kind)
    write("examples.csv", ["prompt", "answer"], [("1+1", "2"), ("hi", "ho"), ("not", "shown")])
    run = as_it_is([("x", "abc")], {"task.shots": 2, "task.examples_file": "examples.csv"}, dtype="float32")
    assert run.denoiser.reads_padding == (kind == "llada")
    shown = "<|start|>user:1+1<|over|>assistant:2<|over|>user:hi<|over|>assistant:"
    texts = {"hi": shown, "a longer one": f"{shown}ho<|over|>user:a longer one<|over|>assistant:"}  # `hi` is not told
    for logits, text in zip(answer_logits(run, list(texts)), texts.values(), strict=True):
        expected = theirs(torch.tensor([tokenizer.encode(text) + [tokenizer.mask_token_id] * 3]))[0].roll(shift, 0)
        columns = run._model.layout.tokenizer.ids_of(["<end>", "a", "<|over|>"])
        own_columns = tokenizer.convert_tokens_to_ids(["<|stop|>", "a", "<|over|>"])
        torch.testing.assert_close(logits[:, columns], expected[-3:, own_columns])
    assert run._model.layout.read("hi", ["a", "<|over|>", "b"]) == ["a"]
    with pytest.raises(mdm.UserError, match="special token"):
        run.solve("say <|over|>")


def test_a_model_is_scored_as_it_is_on_a_test_file_alone_up_to_its_own_length():
    save_with_own_code("bert", "llada")
    rows = [("2+3?", "a long working. #### 5"), ("1+1?", "#### 2")]
    run = as_it_is(rows, {"task.answer_pattern": "#### (.+)", "task.max_answer": 8})
    assert run.results()["training_set"]["size"] == 0
    lines = json_lines((run.path / "eval/predictions.jsonl").read_text())
    assert [(line["problem"], line["reference"], line["passes"]) for line in lines] == [(*row, 8) for row in rows]
    assert {weight.dtype for weight in run.denoiser.parameters()} == {torch.bfloat16}
    assert run.probabilities("x" * 170).dtype == torch.float32
    with pytest.raises(mdm.UserError, match=r"line 1: the prompt has .* lower --task.max_answer"):
        mdm.evaluate(run, data=[("x" * 190, "#### 1")], trust_remote_code=True)
    with pytest.raises(mdm.UserError, match="no weight to train"):
        mdm.train(out=run.path, resume=True, trust_remote_code=True)


def test_a_models_own_code_runs_only_with_the_flag_on_that_command(cli, monkeypatch):
    monkeypatch.setenv("RAN", "ran")
    save_with_own_code("bert", "llada")
    write("pairs.csv", ["prompt", "answer"], pairs())
    train = "train --config text --data.train_file pairs.csv --denoiser pretrained --denoiser.model bert --out run"
    train = [*train.split(), "--trainer.max_steps", 1, "--skip-evaluation"]
    assert "only with --trust-remote-code" in cli(*train)[2]
    assert cli(*train, "--denoiser.trust_remote_code", "true")[0] == 2
    assert not Path("ran").exists()
    assert cli(*train, "--trust-remote-code")[0] == 0
    assert "trust" not in Path("run/config.yaml").read_text()
    assert cli("solve", "run", "ab", "--trust-remote-code")[0] == 0
    assert "only with --trust-remote-code" in cli("solve", "run", "ab")[2]


@pytest.mark.parametrize("rank", [0, 2])
def test_fine_tuning_changes_all_the_weights_or_only_the_adapters(rank):
    before = save_bert("bert").state_dict()["bert.encoder.layer.0.output.dense.weight"]
    run = mdm.train("text", rows=pairs(), overrides=pretrained(lora_rank=rank), skip_evaluation=True)
    weights = checkpoint_of(run.path)["weights"]
    dense = "network.bert.encoder.layer.0.output.dense."
    assert torch.equal(run.denoiser.get_parameter(dense + "base_layer." * bool(rank) + "weight"), before) == bool(rank)
    assert not rank or weights[dense + "lora_B.default.weight"].any()
    assert mdm.load_run(mdm.export(run, "shared")).solve("abc") == run.solve("abc")


def test_a_pretrained_model_takes_a_built_in_task_and_a_tokenizer_serves_any_denoiser():
    save_bert("bert")
    sizes = {"task.digits": 2, "data": {"train_size": 50, "test_size": 2, "stratum_size": 0, "validation_size": 1}}
    assert mdm.train("addition", overrides=pretrained() | sizes).config["layout"] == "sequence"
    run = mdm.train("text", rows=pairs(), overrides=QUICK | {"task.tokens": "bert"})
    assert run.task.symbols == ["##a", "##b", "##c", "##d", "a", "b", "c", "d"]
    with pytest.raises(mdm.UserError, match=r"line 1: the tokenizer .* has no token for 'q'"):
        mdm.evaluate(run, data=[("a q", "a")])


def test_a_lora_run_stores_and_averages_only_its_adapters_and_notices_another_base(monkeypatch):
    theirs, assess, models = save_bert("bert"), training.assess_and_report, []

    def counting(*arguments):
        models.extend(each for each in gc.get_objects() if type(each) is Pretrained and each not in before)
        return assess(*arguments)

    before = [each for each in gc.get_objects() if type(each) is Pretrained]
    monkeypatch.setattr(training, "assess_and_report", counting)
    keys = pretrained(lora_rank=2, dtype="bfloat16") | {"optimizer.ema_decay": 0.5}
    run = mdm.train("text", rows=pairs(), overrides=keys)
    assert models == [run.denoiser]
    stored = checkpoint_of(run.path)
    for part in ("weights", "ema"):
        assert [name for name in stored[part] if ".lora_" not in name] == []
    dtypes = {".lora_" in name: weight.dtype for name, weight in run.denoiser.named_parameters()}
    assert dtypes == {True: torch.float32, False: torch.bfloat16}
    module, _ = mdm.build("text", rows=pairs(), overrides=keys)
    shared = set(module.ema.parameters()) & set(module.denoiser.parameters())
    assert len(shared) == len(list(theirs.parameters()))

    theirs.cls.predictions.bias.data += 1
    theirs.save_pretrained("bert")
    with pytest.raises(mdm.UserError, match=r"the content of denoiser.model was"):
        mdm.load_run(run.path)


def test_a_lora_run_of_format_1_goes_on_holding_all_its_weights_in_float32():
    old = {"format": 1, "denoiser": {"name": "pretrained", "model": "bert", "lora_rank": 2}, "trainer": {}}
    weights = len(save_bert("bert").state_dict())
    run = mdm.train(
        "text", rows=pairs(), overrides=pretrained(**upgraded_config(old)["denoiser"]), skip_evaluation=True
    )
    assert sum(".lora_" not in name for name in checkpoint_of(run.path)["weights"]) == weights


def test_checkpointing_keeps_the_gradients_and_fewer_activations():
    save_bert("bert", dropout=0)
    found = []
    for flag in (False, True):
        module, data = mdm.build("text", rows=pairs(), overrides=pretrained(checkpointing=flag))
        batch, kept = next(iter(data.train_dataloader())).fresh, []
        with torch.autograd.graph.saved_tensors_hooks(lambda t, kept=kept: kept.append(t.numel()) or t, lambda t: t):
            loss = module.denoiser(batch.inputs(batch.maskable), batch.window).logsumexp(-1).mean()
        found.append((sum(kept), torch.autograd.grad(loss, list(module.denoiser.parameters()))))
    assert found[1][0] < 0.8 * found[0][0]
    torch.testing.assert_close(found[0][1], found[1][1])


@pytest.mark.parametrize(("rank", "form"), [(0, "transformers"), (2, "transformers"), (2, "adapter")])
def test_transformers_alone_opens_an_export_and_gives_the_runs_logits(cli, rank, form):
    import peft
    import transformers

    base = save_bert("bert")
    run = mdm.train("text", rows=pairs(), overrides=pretrained(lora_rank=rank) | {"optimizer.lr": 0.1})
    assert cli("export", run.path, "--format", form, "--out", "model")[0] == 0
    ids = transformers.AutoTokenizer.from_pretrained("model")("ab")["input_ids"] + [4] * 6
    untrained = base(input_ids=torch.tensor([ids])).logits
    load = transformers.AutoModelForMaskedLM.from_pretrained
    theirs = load("model") if form == "transformers" else peft.PeftModel.from_pretrained(base, "model")
    logits = theirs(input_ids=torch.tensor([ids])).logits
    torch.testing.assert_close(logits[0, -6:, 5], answer_logits(run, ["ab"])[0, :, run.vocabulary.index("a")])
    assert not torch.allclose(logits, untrained, atol=0.01)
    assert "from_pretrained" in Path("model/README.md").read_text()
    assert not any(str(Path.cwd()).encode() in file.read_bytes() for file in Path("model").iterdir())
    assert cli("export", run.path, "--format", form, "--out", "model")[0] == 2


def test_exports_of_a_model_with_its_own_code_open_after_a_move_without_the_original(cli, tiny_run):
    save_with_own_code("bert", "Dream")
    keys = pretrained(lora_rank=2, dtype="float32") | {"optimizer.lr": 0.1}
    run = mdm.train("text", rows=pairs(), overrides=keys, trust_remote_code=True, skip_evaluation=True)
    expected = run.probabilities("abc")
    for form in ("mdm", "transformers"):
        shutil.move(mdm.export(run, "made", format=form, trust_remote_code=True), form)
    shutil.rmtree("bert")
    torch.testing.assert_close(mdm.load_run("mdm", trust_remote_code=True).probabilities("abc"), expected)
    merged = as_it_is([("abc", "abcdab")], model="transformers")
    torch.testing.assert_close(merged.probabilities("abc"), expected)
    assert "is for the denoiser pretrained" in cli("export", tiny_run, "--format", "transformers", "--out", "no")[2]


@pytest.mark.parametrize("kind", [None, "Dream", "llada"])
def test_an_audit_reads_the_layers_of_a_pretrained_model(kind):
    save_with_own_code("bert", kind) if kind else save_bert("bert")
    keys = pretrained() | {"data": {"test_size": 6, "validation_size": 4, "stratum_size": 0}}
    run = mdm.train("text", rows=pairs(), overrides=keys, trust_remote_code=True, skip_evaluation=True)
    batch, layers = encode(run._model.layout, ["abc"]).select(slice(None)), []
    inputs = batch.inputs(batch.maskable)
    logits = run.denoiser.probe(inputs, lambda _, hidden: layers.append(hidden) or hidden)[batch.maskable]
    torch.testing.assert_close(logits, run.denoiser(inputs, slice(None))[batch.maskable])
    torch.testing.assert_close(logits, run.denoiser.read_out(layers[-1][batch.maskable]))
    audit = mdm.run_audit(run, runs=2, calibration=4, noise_problems=2, trust_remote_code=True)
    assert audit["subject"]["layers"] == len(layers) - 1
    audited = json_lines((run.path / "audit/problems.jsonl").read_text())
    assert [line["answer"] for line in audited] == run.solve([line["problem"] for line in audited])


def test_a_final_answer_is_found_although_bert_cannot_write_the_files_spaces():
    save_bert("bert")
    task = as_it_is([("a", "#### 1")], {"task.answer_pattern": r"#### ([\d,]+)"}).task
    problem = mdm.Problem("a", "A + b #### 1,2", 0)
    answers = ["c # # # # 1, 2", "# # # # 3 # # # # 1, 2", "# # # # 1, 3", "# # 1, 2"]
    assert [task.verify(problem, answer) for answer in answers] == [True, True, False, False]


def test_examples_count_as_seen_and_follow_an_evaluations_flags():
    save_bert("bert")
    rows, keys = pairs(), pretrained() | {"task.shots": 20, "task.answer_pattern": "(.)$", "task.max_answer": 6}
    run = mdm.train("text", rows=rows, overrides=keys, skip_training=True, skip_evaluation=True)
    assert mdm.evaluate(run, data=rows[:20], decoders="confidence")["rows"] == []
    write("others.csv", ["prompt", "answer"], [("z", "a")])
    changes = [{"task.shots": 0}, {"task.shots": 21}, {"task.shots": 1, "task.examples_file": "others.csv"}]
    shown = [mdm.load_run(run.path, overrides=each).task.always_shown() for each in changes]
    assert [[(each.prompt, each.answer) for each in own] for own in shown] == [[], rows[:21], [("z", "a")]]
    assert mdm.load_run(mdm.build("text", rows=rows, overrides=keys)[0]).step == 0
    assert str(Path.cwd()) not in (next(run.path.glob("eval-*")) / "results.json").read_text()
