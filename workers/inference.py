"""The one batched inference loop, and the probes that it runs.

A probe says how a model is questioned about an image. What each trial showed goes into a record, and every defence is
arithmetic on records.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from workers.disk_use import DiskUse
from workers.images import Images
from workers.models.classifier import Classifier, evaluating, is_out_of_memory
from workers.models.independence import verify_independence
from workers.options import Options
from workers.randomness import Draws

Record = dict[str, Tensor]
"""Tensors of shape (images, trials, ...)."""
Evidence = Mapping[str, Record]
"""Records of the same images, under the names that their needs were given."""
Fitted = Mapping[str, Tensor]

PIXELS_PER_BATCH = {"cpu": 32 * 128 * 128, "cuda": 256 * 224 * 224}


@dataclass(frozen=True)
class Batch:
    """A few images on the model's device."""

    model: Classifier
    stored: Tensor
    """uint8, at the data set's size."""
    labels: Tensor
    draws: Draws
    evidence: Evidence
    fitted: Fitted = field(default_factory=dict)
    fitted_on_host: Fitted = field(default_factory=dict)
    """For values that Python reads. Reading them from a GPU would wait for all the work that is queued there."""
    size: int = 1
    """The most images in one forward pass. A probe that makes many views of an image must keep to it."""

    @cached_property
    def pixels(self) -> Tensor:
        """From 0 to 1, at the model's input size."""
        return self.model.resize(self.stored)

    @property
    def predictions(self) -> Tensor:
        """The model's labels for the untouched images, of shape (images, 1)."""
        return self.evidence["plain"]["label"].long()


def read_logits(logits: Tensor, watched: Tensor) -> Record:
    """Reduce `logits` of shape (images, trials, classes) to the label and the entropy.

    It also gives the margin and the probability of each image's `watched` class.
    """
    index = watched[:, :, None].expand(-1, logits.shape[1], 1)
    log_probabilities = logits.log_softmax(2)
    return {
        "label": logits.argmax(2).int(),
        "margin": logits.gather(2, index)[..., 0] - logits.scatter(2, index, -torch.inf).amax(2),
        "probability": log_probabilities.gather(2, index)[..., 0].exp(),
        "entropy": torch.special.entr(log_probabilities.exp()).sum(2),
    }


def log_odds(logits: Tensor, watched: Tensor) -> Tensor:
    """Of each image's watched class, from (images, trials, classes). Its probability is 1 once they pass 17."""
    index = watched[:, :, None].expand(-1, logits.shape[1], 1)
    return logits.gather(2, index)[..., 0] - logits.scatter(2, index, -torch.inf).logsumexp(2)


class Probe(Options):
    """A way of questioning the model about an image, such as showing it with some cells dropped.

    Trial t of an image depends only on the options, the seed, the image and t. So fewer trials are a prefix.
    """

    version: ClassVar[int] = 1
    """Raise it when the same options come to give another record."""
    needs_reference: ClassVar[bool] = False
    """Whether `fit` must see clean images first."""
    fits_to_own_images: ClassVar[bool] = False
    """Whether `fit` sees the images that are being judged instead, as a cleanser's probe may."""
    is_random: ClassVar[bool] = True
    """Whether the seed matters. If not, seeds that share a model share the record."""
    takes_gradients: ClassVar[bool] = False
    """Whether most of its passes go backward too, for estimates of time."""

    def needs(self) -> dict[str, "Need"]:
        """The records that `observe` finds in `Batch.evidence`."""
        return {"plain": PLAIN}

    def passes(self, trials: int) -> int:
        """Forward passes for so many `trials` of one image, at most."""
        return trials

    def passes_at(self, trials: int, shape: tuple[int, int]) -> int:
        """As `passes`, for a probe whose `trials` cost more on a model whose input has a larger `shape`."""
        return self.passes(trials)

    def fitting_cost(self, count: int) -> tuple[int, DiskUse]:
        """For estimates: about how many plain passes `fit` is worth on `count` images, and what it leaves."""
        return 0, DiskUse()

    def fit(self, model: Classifier, reference: Images, seed: int) -> dict[str, Tensor]:
        """Learn what `observe` finds in `Batch.fitted`, from the `model`, clean `reference` images and the `seed`."""
        raise NotImplementedError

    def view(self, batch: Batch, trial: int) -> Tensor:
        """The pixels that the model sees for the images of `batch` in this `trial`."""
        raise NotImplementedError

    def views(self, batch: Batch, trials: range) -> Tensor:
        """As one batch, with each image's trials side by side."""
        if len(trials) == 1:
            return self.view(batch, trials[0])
        return torch.stack([self.view(batch, trial) for trial in trials], dim=1).flatten(0, 1)

    def observe(self, batch: Batch, trials: range) -> Record:
        """What these `trials` show for the images of `batch`, as tensors of shape (images, trials, ...)."""
        logits = batch.model.logits_only(self.views(batch, trials))
        return read_logits(logits.unflatten(0, (-1, len(trials))), batch.predictions)


class Need(NamedTuple):
    """A `probe`, and how many `trials` of it a method reads."""

    probe: Probe
    trials: int


class Plain(Probe):
    """The untouched image: what `read_logits` gives, the features and whatever the network adds."""

    is_random: ClassVar[bool] = False

    def needs(self) -> dict[str, Need]:
        return {}

    def observe(self, batch: Batch, trials: range) -> Record:
        logits, features, added = batch.model.plain_pass(batch.pixels)
        return read_logits(logits[:, None], logits.argmax(1, keepdim=True)) | {"features": features[:, None]} | added


PLAIN = Need(Plain(), 1)


def all_probes(needs: Mapping[str, Need]) -> Iterator[Probe]:
    """Each after those that it needs."""
    for need in needs.values():
        yield from all_probes(need.probe.needs())
        yield need.probe


def join(records: list[Record], dim: int) -> Record:
    """Put records together along images (0) or trials (1)."""
    return {name: torch.cat([record[name] for record in records], dim) for name in records[0]}


def select(evidence: Evidence, index: slice | Tensor) -> dict[str, Record]:
    """The evidence of some of the images."""
    return {name: {key: values[index] for key, values in record.items()} for name, record in evidence.items()}


def _moved(tensors: Mapping[str, Tensor], device: torch.device) -> Record:
    return {name: values.to(device) for name, values in tensors.items()}


def default_batch_size(model: Classifier) -> int:
    budget = PIXELS_PER_BATCH.get(model.device.type, PIXELS_PER_BATCH["cpu"])
    return max(1, min(1024, budget // math.prod(model.input_format.shape)))


def predictions(model: Classifier, images: Images) -> Tensor:
    """The labels alone, on the CPU, of a model that may be in the middle of a training."""
    parts = (images[places] for places in torch.arange(len(images)).split(default_batch_size(model)))
    with evaluating(model):
        return torch.cat([model(model.resize(part.pixels(model.device))).argmax(1) for part in parts]).cpu()


def accuracy(model: Classifier, images: Images) -> float:
    return float((predictions(model, images) == images.labels).double().mean())


@torch.no_grad()
def measure(
    model: Classifier,
    images: Images,
    probe: Probe,
    trials: range,
    seed: int,
    evidence: Evidence | None = None,
    fitted: Fitted | None = None,
    batch_size: int | None = None,
    report: Callable[[float], None] = lambda share: None,
) -> Record:
    """Run the probe's trials on every image, and `report` the share done. A batch that does not fit is halved."""
    device, size = model.device, batch_size or default_batch_size(model)
    verify_independence(model, in_batches=size > 1)
    on_device = {name: _moved(record, device) for name, record in (evidence or {}).items()}
    learnt = _moved(fitted or {}, device), fitted or {}
    labels, ids = images.labels.to(device), images.ids.to(device)
    records: list[Record] = []
    start = 0
    while start < len(images):
        span = slice(start, start + size)
        try:
            stored = images[span].pixels(device)
            batch = Batch(model, stored, labels[span], Draws(seed, ids[span]), select(on_device, span), *learnt, size)
            together = size // len(stored)
            groups = [trials[first : first + together] for first in range(0, len(trials), together)]
            parts = []
            # Sharing one autocast region lets all trials share one cast of the weights.
            with torch.autocast(device.type, enabled=False):
                for group in groups:
                    parts.append(probe.observe(batch, group))
                    report((start + len(stored) * len(parts) / len(groups)) / len(images))
                records.append(join(parts, dim=1))
            start += size
        except RuntimeError as error:
            if size == 1 or not is_out_of_memory(error):
                raise
            size //= 2
    return _moved(join(records, dim=0), torch.device("cpu"))


def gather(
    model: Classifier,
    images: Images,
    needs: Mapping[str, Need],
    seed: int,
    fitted: Mapping[Probe, Fitted] | None = None,
    batch_size: int | None = None,
) -> dict[str, Record]:
    """Meet all needs in this process, each once. A sweep does the same through the store."""
    known: dict[Need, Record] = {}

    def meet(need: Need) -> Record:
        if need not in known:
            evidence = {name: meet(earlier) for name, earlier in need.probe.needs().items()}
            state = (fitted or {}).get(need.probe)
            known[need] = measure(model, images, need.probe, range(need.trials), seed, evidence, state, batch_size)
        return known[need]

    return {name: meet(need) for name, need in needs.items()}
