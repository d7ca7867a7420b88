"""The README.md of an export. It names no folder, and what the user wrote stands in it only as quoted data."""

import json
from pathlib import Path

import yaml

from mdm.config.building import decoder_plugins
from mdm.denoiser.pretrained import Pretrained
from mdm.system import AnyDict
from mdm.system.hub import tokenizer_of

from .experiment import Experiment
from .provenance import plugins_among


def plugins_of(model: Experiment) -> list[str]:
    """As "KIND NAME", the user's own classes that opening or evaluating the model takes. A masking is not one."""
    needed = plugins_among(model.record["contents"]) | decoder_plugins(model.settings.evaluation)
    return [name for name in needed if not name.startswith("masking ")]


def export_card(model: Experiment) -> str:
    facts = _facts(model) | {"needs the plug-ins": plugins_of(model)}
    flags = " --plugin FILE.py" if plugins_of(model) else ""
    return (
        "# A masked diffusion model\n\nIt opens with the package mdm-reasoning, and holds the code of no plug-in.\n\n"
        f"```sh\nmdm solve THIS_FOLDER PROBLEM{flags}\n```\n\n{_block(facts)}"
    )


def model_card(model: Experiment, denoiser: Pretrained, *, as_adapter: bool) -> str:
    options, task = model.settings.denoiser.options, model.settings.task.options
    base, tokenizer = options["model"], tokenizer_of(options["model"], options.get("revision"))
    header: AnyDict = {"library_name": "peft" if as_adapter else "transformers", "tags": ["masked-diffusion"]}
    if not Path(base).is_dir():
        header["base_model"] = base
    ids, known = dict(zip(model.layout.token_ids, denoiser.ids.tolist(), strict=True)), tokenizer.get_vocab()
    facts = _facts(model) | {
        "base model": Path(base).name if Path(base).is_dir() else base,
        "its revision": options.get("revision"),
        "rank of the adapters": options["lora_rank"] or None,
        "first token id": denoiser.first_id,
        "prompt style": task.get("prompt_style"),
        "masks for the answer": model.layout.task.answer_length,
        "logits are shifted by one": denoiser.convention == "dream",
        "ids of the task's own tokens": {token: index for token, index in ids.items() if known.get(token) != index},
    }
    loader, trust = "AutoModelForMaskedLM", ""
    if denoiser.convention != "masked_lm":
        loader, trust = "AutoModel", ", trust_remote_code=True"
    load = f"model = transformers.{loader}.from_pretrained({'BASE_MODEL' if as_adapter else 'THIS_FOLDER'}{trust})\n"
    if as_adapter:
        load += "model = peft.PeftModel.from_pretrained(model, THIS_FOLDER)\n"
    return (
        f"---\n{yaml.safe_dump(header)}---\n\n# A masked diffusion model\n\n"
        "It was fine-tuned to fill in a masked answer after a prompt, a few tokens a pass. The base model's licence "
        f"applies.\n\n```python\n{load}"
        f"tokenizer = transformers.AutoTokenizer.from_pretrained(THIS_FOLDER{trust})\n```\n\n"
        "The input is the first token if there is one, the prompt, `<sep>` under the style `separator`, and the masks. "
        f"An answer ends at `<end>`.\n\n{_block(facts)}"
    )


def _facts(model: Experiment) -> AnyDict:
    settings = model.settings
    return {
        "task": settings.task.name,
        "denoiser": settings.denoiser.name,
        "masking": settings.masking.name,
        "training problems": model.record["size"],
        "steps": model.step,
        "training was cut short": model.is_cut_short,
        "weights": model.weights,
    }


def _block(facts: AnyDict) -> str:
    return f"```json\n{json.dumps(facts, indent=1)}\n```\n"
