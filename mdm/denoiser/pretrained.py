"""A Hugging Face masked language model as the denoiser."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import AfterValidator, Field
from torch import Tensor
from torch.nn.functional import pad

from mdm.denoiser.base import Denoiser
from mdm.problem.batch import Inputs
from mdm.problem.layout import END, FILLERS, Specification
from mdm.system.errors import UserError, quote
from mdm.system.hub import loading, require_all_weights
from mdm.system.trust import trusts_remote_code

_MASK_IDS = {"llada": 126336, "dream": 151666}  # for a checkpoint whose own files do not say


def _found_from_anywhere(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name


class Pretrained(Denoiser):
    """Fine-tunes a pretrained model. It sees only the tokens, so it needs a layout that spells the problem out.

    Options:
        model: its name on the Hugging Face Hub, or a folder.
        lora_rank: train adapters of this rank on every linear layer, and nothing else; 0 trains all the weights.
        convention: `masked_lm` for BERT and its kin, `llada`, or `dream`, whose position i predicts token i + 1.
            `auto` goes by the model's type.
    """

    ids: Tensor  # the model's id for each of the layout's tokens, and for the mask
    repeated: Tensor  # the tokens whose id an earlier token has too

    def __init__(
        self,
        specification: Specification,
        *,
        model: Annotated[str, AfterValidator(_found_from_anywhere)],
        lora_rank: Annotated[int, Field(ge=0, le=4096)] = 0,
        convention: Literal["auto", "masked_lm", "llada", "dream"] = "auto",
    ) -> None:
        super().__init__(specification)
        if specification.context_size or specification.distances(*torch.zeros(2, len(specification.axes), 1, 1, 1)):
            raise UserError("A pretrained model reads only tokens. Use --layout sequence.")
        self.network, tokenizer, self.convention = _load(model, convention)
        config = self.network.config
        mask_id = _any(getattr(config, "mask_token_id", None), tokenizer.mask_token_id, _MASK_IDS.get(self.convention))
        if mask_id is None or mask_id >= self.network.get_input_embeddings().num_embeddings:
            raise UserError(f"{quote(model, 200)} has no mask token, so it is no masked language model.")
        if specification.length + 1 > (
            room := min(getattr(config, "max_position_embeddings", 2**31), tokenizer.model_max_length)
        ):
            raise UserError(f"A problem takes up to {specification.length + 1} positions, and {model} holds {room}.")
        self.first_id = _any(tokenizer.cls_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id, mask_id)
        self.pad_id = _any(tokenizer.pad_token_id, self.first_id)
        ids = _ids_of(specification.tokens, tokenizer)
        if max(ids) >= (rows := self.network.get_input_embeddings().num_embeddings):
            token = quote(specification.tokens[ids.index(max(ids))])
            raise UserError(
                f"The tokenizer of {model} gives {token} the id {max(ids)}, and the model has {rows} tokens."
            )
        first_with = {index: token for token, index in reversed(list(enumerate(ids)))}
        self.register_buffer("ids", torch.tensor([*ids, mask_id]), persistent=False)
        self.register_buffer(
            "repeated", torch.tensor([first_with[i] != t for t, i in enumerate(ids)]), persistent=False
        )
        if lora_rank:
            _add_adapters(self.network, lora_rank)
        self.train()

    @classmethod
    def implied_settings(cls, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Its own tokenizer, and rates that do not wreck what it knows."""
        name = options["model"]
        return {
            "task.tokens": name,
            "task.whole_vocabulary": True,
            "layout": "sequence",
            "optimizer.name": "adamw",
            "optimizer.lr": 1e-3 if options["lora_rank"] else 1e-4,
        }

    def forward(self, inputs: Inputs, window: slice) -> Tensor:
        ids = pad(self.ids[inputs.tokens].masked_fill(inputs.padding, self.pad_id), (1, 0), value=self.first_id)
        seen = pad(~inputs.padding, (1, 0), value=True)
        if self.convention == "dream":
            by_query = seen[:, None, None, :].expand(-1, 1, seen.shape[1], -1)
            logits = self.network(input_ids=ids, attention_mask=by_query).logits[:, :-1]
        else:
            logits = self.network(input_ids=ids, attention_mask=seen.long()).logits[:, 1:]
        return logits[:, window].index_select(-1, self.ids[:-1]).float().masked_fill(self.repeated, -1e4)


def _load(name: str, convention: str) -> tuple[Any, Any, str]:
    trust = {"trust_remote_code": trusts_remote_code()}
    with loading(name, "masked language model", about_own_code="runs only with --trust-remote-code") as transformers:
        if convention == "auto":
            kind = transformers.AutoConfig.from_pretrained(name, **trust).model_type.lower()
            convention = kind if kind in _MASK_IDS else "masked_lm"
        loader = transformers.AutoModelForMaskedLM if convention == "masked_lm" else transformers.AutoModel
        network, info = loader.from_pretrained(name, dtype=torch.float32, output_loading_info=True, **trust)
        require_all_weights(info)
        return network, transformers.AutoTokenizer.from_pretrained(name, **trust), convention


def _ids_of(tokens: Sequence[str], tokenizer: Any) -> list[int]:
    """A token that the model lacks, such as a filler or `[MAX`, borrows a spare id, whose meaning training replaces."""
    known = tokenizer.get_vocab()
    ends = _any(tokenizer.eos_token_id, tokenizer.sep_token_id)
    own = {END: ends, "<sep>": _any(tokenizer.sep_token_id, ends), **dict.fromkeys(FILLERS)}
    ids = [own[token] if token in own else known.get(token) for token in tokens]
    spare = sorted(set(known.values()) - set(ids) - set(tokenizer.all_special_ids))
    if ids.count(None) > len(spare) and ends is None:
        raise UserError("The model's tokenizer has too few tokens for this task.")
    return [index if index is not None else spare.pop() if spare else ends for index in ids]


def _add_adapters(network: Any, rank: int) -> None:
    try:
        import peft
    except ImportError:
        raise UserError("--denoiser.lora_rank needs the extra: pip install '.[transformers]'") from None
    peft.inject_adapter_in_model(peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"), network)


def _any(*ids: int | None) -> Any:
    return next((index for index in ids if index is not None), None)
