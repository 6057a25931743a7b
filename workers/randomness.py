"""Counter-based randomness: each draw is a pure function of seed, purpose, image and trial.

Nothing depends on batch size, order, device or retries. The mixer is SplitMix64's finaliser on int64 tensors.
"""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_FIRST = 0xBF58476D1CE4E5B9 - 2**64
_SECOND = 0x94D049BB133111EB - 2**64


def hash64(data: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)


def derive_seed(seed: int, purpose: str, trial: int = 0) -> int:
    return hash64(f"{seed}/{purpose}/{trial}".encode())


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """For layers that draw from torch's own generators, which are afterwards as they were."""
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index or 0])
    elif device is not None and device.type == "mps":
        generators.append(torch.mps._get_default_mps_generator())
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


@contextmanager
def all_seeded(seed: int) -> Iterator[None]:
    """As `seeded`, with Python's and NumPy's generators too."""
    states = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        with seeded(seed):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _fold(value: Tensor, places: int) -> Tensor:
    # torch shifts int64 arithmetically; the mask makes the shift logical.
    return value ^ ((value >> places) & ((1 << (64 - places)) - 1))


def _mix(value: Tensor) -> Tensor:
    return _fold(_fold(_fold(value, 30) * _FIRST, 27) * _SECOND, 31)


@dataclass(frozen=True)
class Draws:
    """Random numbers for a batch of images: one row per id, on the device of `ids`.

    Every method takes a `purpose`, which is any name, and a `trial`. Another of either gives independent numbers.
    """

    seed: int
    ids: Tensor

    @classmethod
    def once(cls, seed: int) -> "Draws":
        """A single row from `seed`, for a choice that belongs to no image."""
        return cls(seed, torch.zeros(1, dtype=torch.int64))

    def bits(self, purpose: str, width: int = 1, trial: int = 0) -> Tensor:
        """`width` random 64-bit integers for each image, for this `purpose` and `trial`."""
        start = _mix(self.ids ^ derive_seed(self.seed, purpose, trial))
        return _mix(start[:, None] + torch.arange(1, width + 1, device=self.ids.device) * _GOLDEN)

    def uniform(self, purpose: str, width: int = 1, trial: int = 0) -> Tensor:
        """`width` floats in [0, 1) for each image, for this `purpose` and `trial`."""
        return (self.bits(purpose, width, trial) & (2**24 - 1)).float() / 2**24

    def normal(self, purpose: str, width: int = 1, trial: int = 0) -> Tensor:
        """`width` standard normal floats for each image, for this `purpose` and `trial`."""
        return torch.special.ndtri(self.uniform(purpose, width, trial).clamp(min=2**-25))

    def integers(self, purpose: str, below: int, width: int = 1, trial: int = 0) -> Tensor:
        """`width` integers from 0 to `below` - 1 for each image, for this `purpose` and `trial`."""
        return self.bits(purpose, width, trial) % below

    def permutation(self, purpose: str, length: int, trial: int = 0) -> Tensor:
        """An order of `length` items for each image, for this `purpose` and `trial`."""
        return self.bits(purpose, length, trial).argsort(dim=1)
