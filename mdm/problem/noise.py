"""Random numbers that belong to a row, wherever that row is computed.

Each row has a 64-bit key, and its numbers are a hash of (key, purpose, column). There is no
generator state, so batch size, device count and resuming cannot change a draw.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import torch
from torch import Tensor

# SplitMix64's constants, as the signed integers that torch has.
_GOLDEN, _MIX_A, _MIX_B = (c - 2**64 for c in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


@dataclass(frozen=True)
class Noise:
    keys: Tensor  # (batch,) int64

    def uniform(self, purpose: str, columns: int = 1) -> Tensor:
        """(batch, columns) numbers in [0, 1): the same for one purpose, independent between two."""
        return (self._bits(purpose, columns) & (2**24 - 1)).float() / 2**24

    def normal(self, purpose: str, columns: int = 1) -> Tensor:
        """(batch, columns) numbers from N(0, 1)."""
        return 2**0.5 * torch.erfinv(2 * self.uniform(purpose, columns) - 1 + 2**-24)  # the middle of each bin

    def integers(self, purpose: str, below: int) -> Tensor:
        """(batch,) whole numbers in [0, below)."""
        return self._bits(purpose, 1)[:, 0] % below

    def fork(self, purpose: str) -> Noise:
        """Noise for the same rows, independent of this one."""
        return Noise(self.integers(purpose, 2**62))

    def repeated(self, count: int) -> Noise:
        """For a batch in which each row stands so many times in a row. Each copy draws independently."""
        return Noise(self._bits("copies", count).flatten())

    def _bits(self, purpose: str, columns: int) -> Tensor:
        # The large constants meet only the keys: a compiler would fold them into the 32-bit index of `arange`.
        start = self.keys[:, None] + (_number_of(purpose) << 24)
        bits = (start + torch.arange(1, columns + 1, device=self.keys.device)) * _GOLDEN
        bits = (bits ^ _shift(bits, 30)) * _MIX_A
        bits = (bits ^ _shift(bits, 27)) * _MIX_B
        return bits ^ _shift(bits, 31)


def _number_of(purpose: str) -> int:
    return zlib.crc32(purpose.encode())


# This is `torch.compiler.assume_constant_result`, which would import the compiler, and double a command's start.
vars(_number_of)["_dynamo_marked_constant"] = True


def _shift(bits: Tensor, places: int) -> Tensor:
    return (bits >> places) & (2 ** (64 - places) - 1)  # torch's shift would copy the sign bit
