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


OWN_CODE = """
import os, transformers
os.makedirs(os.environ["RAN"], exist_ok=True)

class Config(transformers.BertConfig):
    model_type = "KIND"

class Model(transformers.BertForMaskedLM):
    config_class = Config
"""


def save_bert(folder, kind=None):
    import transformers

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdz+=0123456789", *(f"##{letter}" for letter in "abcd")]
    tokens += [f"[unused{number}]" for number in range(20)]
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    model = transformers.BertForMaskedLM(
        transformers.BertConfig(vocab_size=len(tokens), initializer_range=0.3, **sizes)
    )
    model.save_pretrained(folder)
    if kind:
        Path(folder, f"own_{kind}.py").write_text(OWN_CODE.replace("KIND", kind))
        classes = {"AutoConfig": f"own_{kind}.Config", "AutoModel": f"own_{kind}.Model"}
        config = Path(folder, "config.json")
        config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": kind, "auto_map": classes}))
    return model.eval()


def pretrained(**more):
    return {
        "denoiser": {"name": "pretrained", "model": "bert", **more},
        "trainer.max_steps": 3,
        "evaluation.report": False,
    }
