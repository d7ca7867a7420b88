"""`mdm audit --model`, on tiny language models that are built here."""

import json
import string
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import json_lines

import mdm
from mdm.audit.language import load_subject
from mdm.audit.options import Options
from mdm.audit.problems import read_word_problems
from mdm.problem.task import Problem

ROWS = [
    {"question": f"Add {n} <b>and</b> {'one more, ' * n}then stop.", "answer": "So.\n" * n + f"#### {n},000"}
    for n in range(1, 9)
]
QUICK = ("--limit", 5, "--runs", 2, "--max-new-tokens", 6, "--batch-size", 3)


def save_model(folder, layers, family="Llama", **options):
    import transformers
    from tokenizers import Tokenizer, decoders, models

    vocabulary = {token: index for index, token in enumerate(["<end>", "<user>", "<bot>", *string.printable])}
    characters = Tokenizer(models.BPE(vocabulary, []))
    characters.decoder = decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=characters, eos_token="<end>", additional_special_tokens=["<user>", "<bot>"]
    )
    tokenizer.chat_template = "<user>{{ messages[0].content }}{% if add_generation_prompt %}<bot>{% endif %}"
    sizes = {"hidden_size": 16, "num_hidden_layers": layers, "num_attention_heads": 2, "intermediate_size": 32}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=len(vocabulary), bos_token_id=0, eos_token_id=0, initializer_range=0.3, **sizes | options
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in (weight for weight in model.parameters() if weight.ndim == 1 or family == "Rwkv"):
        torch.nn.init.normal_(weight, 0.3, 0.5)  # so that a norm which is passed over shows
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def data():
    Path("words.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in ROWS))
    return "words.jsonl"


def test_two_sizes_are_audited_and_set_side_by_side(cli, data):
    for name, layers in (("small", 2), ("large", 4)):
        assert cli("audit", "--model", save_model(name, layers), "--data", data, *QUICK)[0] == 0
    audit = json.loads(Path("runs/audit-large/audit.json").read_text())
    assert (audit["subject"]["layers"], audit["problems"]["size"], audit["problems"]["validation"]) == (4, 5, 3)
    assert {label: each["n"] for label, each in audit["strata"].items()} == {
        "all": 5,
        "1-3": 2,
        "4": 1,
        "5": 1,
        "6+": 1,
    }
    assert (audit["noise"]["rows"], audit["strata"]["all"]["detection"]["stability"]["auroc"]) == ([], None)
    records = json_lines(Path("runs/audit-large/problems.jsonl").read_text())
    assert [record["steps"] for record in records] == [2, 3, 4, 5, 6]
    assert all(record["paper"]["stability"] < 1 for record in records)
    status, out, _ = cli("report", "runs/audit-small", "runs/audit-large")
    assert (status, "Audits side by side" in out, "on the same problems" in out) == (0, True, True)


@pytest.mark.parametrize("family", ["Llama", "GPT2"])
def test_a_batch_records_what_a_plain_pass_over_each_reply_shows(family):
    subject = load_subject(save_model("model", 3, family), Options(max_new_tokens=8), torch.device("cpu"))
    problems = [Problem(row["question"], "1", 2) for row in ROWS[:3]]
    subject.ends = [subject.answer(problems, "graded")[0].path[3]]  # so that the first reply ends early
    recordings = subject.answer(problems, "graded")
    assert len(recordings[0].path) <= 4
    for problem, recorded in zip(problems, recordings, strict=True):
        instruction, reply = subject.description["instructions"]["explicit"], list(recorded.path[1:])
        prompt = subject.tokenizer.encode(f"<user>{problem.prompt}\n\n{instruction}<bot>", add_special_tokens=False)
        with torch.no_grad():
            plain = subject.model(torch.tensor([prompt + reply[:-1]]), output_hidden_states=True)
        top = plain.logits[0, -len(reply) :].softmax(dim=-1).max(dim=-1)
        blocks = torch.cat(plain.hidden_states[1:-1])[:, -len(reply) :]  # the last has been through the final norm
        assert (top.indices.tolist(), top.values.min().item()) == (reply, pytest.approx(recorded.confidence, abs=1e-4))
        np.testing.assert_allclose(recorded.vectors[:-1, 0], blocks.mean(dim=1), atol=1e-3)
        np.testing.assert_allclose(recorded.norms[:-1], blocks.norm(dim=-1).mean(dim=1), atol=1e-3)


def test_noise_reaches_a_language_models_answers(monkeypatch):
    monkeypatch.setattr("mdm.audit.language.final_answer", lambda text: text)
    subject = load_subject(save_model("model", 2), Options(max_new_tokens=8), torch.device("cpu"))
    asked = [Problem(row["question"], "", 2) for row in ROWS[:4]]
    own = [recording.text for recording in subject.answer(asked, "graded")]
    assert subject.answers_under_noise(asked, 2, 0, seed=0) == own
    assert all(map(str.__ne__, subject.answers_under_noise(asked, 2, 3, seed=0), own))


def test_a_spreadsheets_file_reads_as_the_json_does(data):
    lines = ["Question;Answer", *(f'{row["question"]};"{row["answer"]}"' for row in ROWS)]
    Path("words.csv").write_text("\n".join(lines), encoding="utf-16", newline="\r\n")
    first, second = (read_word_problems(Path(name), Options(), False).held_out.problems for name in (data, "words.csv"))
    assert first == second
    assert first[0] == Problem(ROWS[0]["question"], "1000", 2)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"question": "Why?", "answer": "Just so."}', "line 9: --task.answer_pattern finds nothing"),
        ('{"question": "Why?"}', "line 9: the row has no answer"),
        ('{"answer": "#### 1"}', "line 9: none of the fields"),
        ('{"question": "Wh', "line 9: the line is not one JSON object"),
    ],
)
def test_a_malformed_row_is_named_before_any_model_is_loaded(cli, data, row, message):
    Path(data).write_text(Path(data).read_text() + row)
    status, _, err = cli("audit", "--model", "./nowhere", "--data", data)
    assert (status, message in err) == (2, True)
    assert "no such folder" in cli("audit", "--model", "./nowhere", "--data", data, "--skip-invalid")[2]


def test_a_model_that_cannot_be_loaded_is_explained_and_its_code_is_not_run(cli, data, monkeypatch):
    def complaint(name):
        status, _, err = cli("audit", "--model", name, "--data", data)
        assert status == 2
        return err

    Path("custom").mkdir()
    assert "Cannot load 'custom'" in complaint("custom")
    Path("custom/own.py").write_text("import os; os.mkdir('ran')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    Path("custom/config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    assert "which an audit never runs" in complaint("custom")
    assert not Path("ran").exists()

    config = Path(save_model("deeper", 1), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 2}))
    assert "lacks weights" in complaint("deeper")
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "Install the extra" in complaint("custom")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("OPT", {"word_embed_proj_dim": 8, "ffn_dim": 32, "do_layer_norm_before": False, "init_std": 0.3}),
        ("Lfm2", {"num_key_value_heads": 2}),
        ("Rwkv", {}),
        ("Gemma2", {"num_key_value_heads": 2, "head_dim": 8, "final_logit_softcapping": 2.0}),
    ],
)
def test_the_last_lens_is_the_models_own_and_a_batch_changes_nothing(family, options):
    subject = load_subject(save_model("model", 2, family, **options), Options(max_new_tokens=4), torch.device("cpu"))
    tokens, seen = torch.arange(3, 60)[None], {}
    with torch.no_grad(), subject._visiting(seen.setdefault):
        assert torch.equal(subject.model(tokens).logits.argmax(dim=-1), subject.lens(seen[2]).argmax(dim=-1))
    problems = [Problem(row["question"], "1", 2) for row in ROWS[:2]]
    for problem, together in zip(problems, subject.answer(problems, "graded"), strict=True):
        (alone,) = subject.answer([problem], "graded")
        assert (together.path, together.confidence) == (alone.path, pytest.approx(alone.confidence, abs=1e-4))


def test_a_model_whose_lens_is_not_its_own_is_refused(monkeypatch):
    import transformers

    streams = {"num_key_value_heads": 2, "head_dim": 8, "num_kv_shared_layers": 0, "laurel_rank": 2}
    sizes = {
        "vocab_size_per_layer_input": 200,
        "hidden_size_per_layer_input": 4,
        "activation_sparsity_pattern": [0.0, 0.0],
    }
    with pytest.raises(mdm.UserError, match="do not pass on one vector for each token"):
        load_subject(save_model("streams", 2, "Gemma3nText", **streams, **sizes), Options(), torch.device("cpu"))

    def forward(model, *args, plain=transformers.LlamaModel.forward, **kwargs):
        output = plain(model, *args, **kwargs)
        output.last_hidden_state = output.last_hidden_state.flip(-1)
        return output

    monkeypatch.setattr(transformers.LlamaModel, "forward", forward)
    with pytest.raises(mdm.UserError, match="does not give its own logits"):
        load_subject(save_model("twisted", 2), Options(), torch.device("cpu"))
