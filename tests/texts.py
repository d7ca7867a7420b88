"""Small files of prompts and answers, and a tiny BERT."""

import csv
import json
import random
from pathlib import Path

import torch

QUICK = {"trainer.max_steps": 2, "denoiser": {"layers": 1, "width": 16}, "evaluation.report": False}
QUICK_FLAGS = ["--config", "text", "--trainer.max_steps", "2", "--denoiser.layers", "1", "--evaluation.report", "false"]


def pairs(count=300, letters="abcd"):
    rng = random.Random(0)
    words = ("".join(rng.choices(letters, k=rng.randint(2, 6))) for _ in range(count))
    return [(word, word[::-1]) for word in words]


def write(path, header, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def save_bert(folder, dropout=0.1):
    import transformers

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdz+=0123456789", *(f"##{letter}" for letter in "abcd")]
    tokens += [f"[unused{number}]" for number in range(18)] + ["#", ","]
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    sizes |= {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    torch.manual_seed(0)
    model = transformers.BertForMaskedLM(
        transformers.BertConfig(vocab_size=len(tokens), initializer_range=0.3, **sizes)
    )
    model.save_pretrained(folder)
    return model.eval()


def save_with_own_code(folder, kind):
    """A model of the class in own_model.py, in bf16, with a tokenizer of bytes and a chat template."""
    import own_model
    import safetensors.torch
    import tokenizers
    import transformers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    special = {"bos_token": "<|start|>", "eos_token": "<|stop|>", "mask_token": "<|blank|>", "cls_token": "<|unused|>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **special)
    tokenizer.add_tokens(["<|over|>"], special_tokens=True)
    tokenizer.chat_template = (
        "<|start|>{% for m in messages %}{{ m.role }}:{{ m.content }}<|over|>{% endfor %}assistant:"
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    model = own_model.Network(own_model.Config(), 1 / 100 ** (torch.arange(0, 16, 2) / 16), kind)
    stored = {name: weight.bfloat16() for name, weight in model.state_dict().items()}
    model.load_state_dict(stored)
    safetensors.torch.save_file({f"inner.{name}": each for name, each in stored.items()}, f"{folder}/model.safetensors")
    Path(folder, "own_model.py").write_text(Path(own_model.__file__).read_text().replace("KIND", kind))
    classes = {"AutoConfig": "own_model.Config", "AutoModel": "own_model.Model"}
    Path(folder, "config.json").write_text(json.dumps({"model_type": kind, "auto_map": classes}))
    return model, tokenizer


def pretrained(**more):
    return {
        "denoiser": {"name": "pretrained", "model": "bert", **more},
        "trainer.max_steps": 3,
        "evaluation.report": False,
    }
