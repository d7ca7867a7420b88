"""A model with code of its own, and the habits that keep LLaDA's and Dream's from loading under transformers 5.

It never calls `post_init`, its `tie_weights` takes no arguments, and its rotary frequencies come from a function that
the library has dropped and are not stored. As `llada` it ignores the attention mask, and as `Dream` it does not.
"""

import os
from types import SimpleNamespace

import torch
import transformers
from torch import nn
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

if "RAN" in os.environ and __name__ != "own_model":
    os.makedirs(os.environ["RAN"], exist_ok=True)  # noqa: PTH103


class Config(transformers.PretrainedConfig):
    model_type = "KIND"
    hidden_size, num_attention_heads, rope_theta, max_sequence_length = 16, 1, 100, 200


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.value = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, hidden, mask):
        heads = (each[:, None] for each in (self.query(hidden), hidden, self.value(hidden)))
        return (hidden + nn.functional.scaled_dot_product_attention(*heads, attn_mask=mask)[:, 0],)


class Network(nn.Module):
    def __init__(self, config, frequencies, kind):
        super().__init__()
        self.table, self.blocks = nn.Embedding(264, 16), nn.ModuleList(Block() for _ in range(2))
        self.head, self.kind = nn.Linear(16, 264, bias=False), kind
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(self, ids, mask=None):
        angles = torch.arange(ids.shape[1])[:, None] * self.frequencies
        hidden = self.table(ids) + torch.cat([angles.sin(), angles.cos()], dim=-1).to(self.table.weight.dtype)
        for block in self.blocks:
            (hidden,) = block(hidden, mask if self.kind == "Dream" else None)
        return self.head(hidden)


class Model(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.inner = Network(config, ROPE_INIT_FUNCTIONS["default"](config, None)[0], config.model_type)

    def forward(self, input_ids, attention_mask):
        return SimpleNamespace(logits=self.inner(input_ids, attention_mask))

    def get_input_embeddings(self):
        return self.inner.table

    def get_output_embeddings(self):
        return self.inner.head

    def tie_weights(self):
        pass
