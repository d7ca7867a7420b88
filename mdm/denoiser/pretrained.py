"""A Hugging Face masked language model as the denoiser."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import AfterValidator, Field
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from mdm.problem.batch import Inputs
from mdm.problem.layout import END, FILLERS, Specification
from mdm.system import AnyMapping, UserError, quote
from mdm.system.hub import commit_of, found_from_anywhere, tokenizer_of

from .base import Denoiser, Visit, blocks_of
from .frozen import add_adapters, leave_out_frozen_weights
from .geometry import count_distances
from .loading import OWN_CODE, load_config, load_network
from .products import linear

_MASK_IDS = {"llada": 126336, "dream": 151666}  # for a checkpoint whose own files do not say


class Pretrained(Denoiser):
    """Fine-tunes a pretrained model. It sees only the tokens, so it needs a layout that spells the problem out.

    Options:
        model: its name on the Hugging Face Hub, or a folder.
        revision: a branch or a commit on the Hub. The run stores the commit.
        lora_rank: train adapters of this rank on every linear layer, and nothing else; 0 trains all the weights.
        frozen: train nothing. It is set for a model that is evaluated as it is.
        dtype: of the weights that do not train; `auto` is the one that they are stored in. The others are float32.
        store_frozen: checkpoints hold those weights too.
        checkpointing: compute each block again in the backward pass, instead of keeping its activations.
        first_token: put the tokenizer's first token, such as [CLS], before the input. By default that is done unless
            prompts are written in the model's own way, which brings its own.
        convention: `masked_lm` for BERT and its kin, `llada`, or `dream`, whose position i predicts token i + 1.
            `auto` goes by the model's type.
    """

    freezing_option = "frozen"

    ids: Tensor  # the model's id for each of the layout's tokens, and for the mask
    repeated: Tensor  # the tokens whose id an earlier token has too

    def __init__(
        self,
        specification: Specification,
        *,
        model: Annotated[str, AfterValidator(found_from_anywhere)],
        revision: str | None = None,
        lora_rank: Annotated[int, Field(ge=0, le=4096)] = 0,
        frozen: bool = False,
        dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto",
        store_frozen: bool = False,
        checkpointing: bool = False,
        first_token: bool | None = None,
        convention: Literal["auto", "masked_lm", "llada", "dream"] = "auto",
    ) -> None:
        super().__init__(specification)
        if specification.context_size or count_distances(specification):
            raise UserError("A pretrained model reads only tokens. Use --layout sequence.")
        if not (lora_rank or frozen) and dtype not in ("auto", "float32"):
            raise UserError("--denoiser.dtype is for frozen weights. Use --denoiser.lora_rank, or --trainer.precision.")
        config, tokenizer = load_config(model, revision), tokenizer_of(model, revision)
        kind = config.model_type.lower() if convention == "auto" else convention
        self.convention, self.checkpointing = kind if kind in OWN_CODE else "masked_lm", checkpointing
        self.expects_end = kind not in OWN_CODE
        stored_as = getattr(torch, dtype, None) if lora_rank or frozen else torch.float32
        self.network = load_network(model, revision, self.convention, stored_as)
        self._take_ids(model, config, tokenizer, first_token is not False)
        if specification.length > (room := _room(config, tokenizer)):
            raise UserError(f"A problem takes up to {specification.length} positions, and {model} holds {room}.")
        self.reads_padding = self._reads_padding()
        self.reads_device = self.reads_padding or self.convention == "llada"  # its code looks for zeros in the mask
        if frozen:
            self.network.requires_grad_(False)
        elif lora_rank:
            add_adapters(self.network, lora_rank)
        if (lora_rank or frozen) and not store_frozen:
            leave_out_frozen_weights(self)
        self.train()

    @classmethod
    def implied_settings(cls, options: AnyMapping) -> AnyMapping:
        """Its own commit, tokenizer, length and form of prompt, and rates that do not wreck what it knows."""
        name = options["model"]
        commit = commit_of(name, options["revision"])
        config, tokenizer = load_config(name, commit), tokenizer_of(name, commit)
        style = "chat" if tokenizer.chat_template else "separator" if tokenizer.sep_token else "plain"
        is_dream_base = style == "plain" and config.model_type.lower() == "dream"  # its authors put a BOS first
        return {
            "denoiser.revision": commit,
            "denoiser.first_token": _any(options["first_token"], style == "separator" or is_dream_base),
            "task.tokens": name,
            "task.revision": commit,
            "task.whole_vocabulary": True,
            "task.max_length": _room(config, tokenizer),
            "task.prompt_style": style,
            "layout": "sequence",
            "optimizer.name": "adamw",
            "optimizer.lr": 1e-3 if options["lora_rank"] else 1e-4,
            "evaluation.batch_size": 8 if len(tokenizer) < 100_000 else 2,  # a position has a logit for each token
        }

    @classmethod
    def hub_models(cls, options: AnyMapping) -> Mapping[str, str]:
        return {"model": options["model"]}

    def forward(self, inputs: Inputs, window: slice) -> Tensor:
        columns = torch.arange(inputs.tokens.shape[1], device=inputs.tokens.device)[window]
        return self.logits_at(inputs, columns.expand(len(inputs.tokens), -1))

    def logits_at(self, inputs: Inputs, positions: Tensor) -> Tensor:
        if not self.reads_padding:
            return self._logits(inputs, positions)
        # Rows of one length go together. Processes that share their weights must make equally many calls.
        lengths = (~inputs.padding).sum(dim=-1)
        group_of = torch.arange(len(lengths), device=lengths.device) if self.is_sharded else lengths
        groups, parts = [(group_of == value).nonzero()[:, 0] for value in group_of.unique()], []
        for rows in groups:
            length = int(lengths[rows[0]])
            parts.append(self._logits(inputs.select((rows, slice(length))), positions[rows].clamp(max=length - 1)))
        return torch.cat(parts)[torch.cat(groups).argsort()]

    def probe(self, inputs: Inputs, visit: Visit) -> Tensor:
        """A position's residual stream is the one from which its token is predicted."""
        blocks, length = blocks_of(self.network), inputs.tokens.shape[1]
        own = slice(self._offset, self._offset + length) if self._offset >= 0 else slice(0, length - 1)

        def visited(layer: int, hidden: Tensor) -> Tensor:
            aligned = pad(hidden[:, own], (0, 0, max(-self._offset, 0), 0)).float()
            changed = visit(layer, aligned)[:, max(-self._offset, 0) :].to(hidden.dtype)
            return hidden.slice_scatter(changed, dim=1, start=own.start, end=own.stop)

        def run(layer: int, forward: Callable[..., Any], hidden: Tensor, *arguments: Any, **options: Any) -> Any:
            output = forward(visited(0, hidden) if layer == 1 else hidden, *arguments, **options)
            return (visited(layer, output[0]), *output[1:]) if isinstance(output, tuple) else visited(layer, output)

        with _replacing({block: partial(run, layer, block.forward) for layer, block in enumerate(blocks, 1)}):
            return self(inputs, slice(None))

    def read_out(self, hidden: Tensor) -> Tensor:
        """All that follows the last block, whose output is replaced. The blocks see one token, to cost nothing."""
        vectors, last = hidden.reshape(1, -1, hidden.shape[-1]), blocks_of(self.network)[-1]

        def replaced(forward: Callable[..., Any], own: Tensor, *arguments: Any, **options: Any) -> Any:
            output = forward(own, *arguments, **options)
            return (vectors.to(own.dtype), *output[1:]) if isinstance(output, tuple) else vectors.to(own.dtype)

        with _replacing({last: partial(replaced, last.forward)}):
            logits = self._call(self.ids[None, -1:], torch.ones_like(self.ids[None, -1:], dtype=torch.bool), None)
        return self._of_layout(logits).view(*hidden.shape[:-1], -1)

    @property
    def _offset(self) -> int:
        """From a position of the layout to the column of the model's output that predicts it."""
        return (self.first_id is not None) - (self.convention == "dream")

    def _logits(self, inputs: Inputs, positions: Tensor) -> Tensor:
        ids, seen = self.ids[inputs.tokens].masked_fill(inputs.padding, self.pad_id), ~inputs.padding
        if self.first_id is not None:
            ids, seen = pad(ids, (1, 0), value=self.first_id), pad(seen, (1, 0), value=True)
        return self._of_layout(self._call(ids, seen, (positions + self._offset).clamp(min=0)))

    def _of_layout(self, logits: Tensor) -> Tensor:
        return logits[..., self.ids[:-1]].float().masked_fill_(self.repeated, -1e4)

    def _call(self, ids: Tensor, seen: Tensor, columns: Tensor | None) -> Tensor:
        """The model's own logits in each row's `columns`. Its head runs only there, and in float32: bf16 would tie."""
        head, head_has_run = self.network.get_output_embeddings(), []

        def in_columns(values: Tensor) -> Tensor:
            return values if columns is None else values.take_along_dim(columns[..., None], dim=1)

        def spare_head(hidden: Tensor) -> Tensor:
            head_has_run.append(True)
            with torch.autocast(hidden.device.type, enabled=False):
                bias = None if head.bias is None else head.bias.float()
                return linear(in_columns(hidden).float(), head.weight.float(), bias)

        forwards: dict[nn.Module, Any] = {head: spare_head} if isinstance(head, nn.Linear) else {}
        if self.checkpointing and torch.is_grad_enabled():
            forwards |= {b: partial(checkpoint, b.forward, use_reentrant=False) for b in blocks_of(self.network)}
        mask = seen[:, None, None, :].expand(-1, 1, seen.shape[1], -1) if self.convention == "dream" else seen.long()
        with _replacing(forwards):
            logits = self.network(input_ids=ids, attention_mask=mask).logits
        return logits if head_has_run else in_columns(logits)

    @torch.no_grad()
    def _reads_padding(self) -> bool:
        """Whether the tokens under the attention mask change the others' logits, as in LLaDA's first code."""
        self.network.eval()
        seen, columns = torch.arange(4)[None] < 2, torch.arange(2)[None]
        first, second = (self._call(self.ids[[0, -1, other, other]][None], seen, columns) for other in (0, -1))
        return not torch.equal(first, second)

    def _take_ids(self, model: str, config: Any, tokenizer: Any, first_token: bool) -> None:
        tokens, rows = self.specification.tokens, self.network.get_input_embeddings().num_embeddings
        mask_id = _any(getattr(config, "mask_token_id", None), tokenizer.mask_token_id, _MASK_IDS.get(self.convention))
        if mask_id is None or mask_id >= rows:
            raise UserError(f"{quote(model, 200)} has no mask token, so it is no masked language model.")
        start = _any(tokenizer.cls_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id, mask_id)
        self.first_id = start if first_token else None
        self.pad_id = _any(tokenizer.pad_token_id, start)
        ids = _ids_of(tokens, tokenizer)
        if max(ids) >= rows:
            token = quote(tokens[ids.index(max(ids))])
            raise UserError(
                f"The tokenizer of {model} gives {token} the id {max(ids)}, and the model has {rows} tokens."
            )
        first_with = {index: token for token, index in reversed(list(enumerate(ids)))}
        repeated = [first_with[index] != token or index == mask_id for token, index in enumerate(ids)]
        self.register_buffer("ids", torch.tensor([*ids, mask_id]), persistent=False)
        self.register_buffer("repeated", torch.tensor(repeated), persistent=False)


@contextmanager
def _replacing(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    """Gives those modules another `forward` for a while. Their weights keep their names, as a wrapper's would not."""
    with ExitStack() as stack:
        for module, forward in forwards.items():
            stack.callback(vars(module).pop, "forward")
            module.forward = forward
        yield


def _room(config: Any, tokenizer: Any) -> int:
    """The positions that the model holds, less one for a first token."""
    limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_sequence_length"))
    return min(filter(None, (*limits, tokenizer.model_max_length, 2**31))) - 1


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


def _any(*ids: int | None) -> Any:
    return next((index for index in ids if index is not None), None)
