"""How an image fares on a twin of the model, which has learnt clean images from it and has forgotten the rest."""

import pickle
import warnings
from typing import ClassVar

import torch
from torch import Tensor

from workers.defenses.activations import MOST_REFERENCE_IMAGES
from workers.defenses.classwise import lowest_of_each_class
from workers.defenses.forgetting import forgetting, reset_filters
from workers.defenses.layers import weighted_layers
from workers.defenses.stability import JitterStability, NoiseStability, Stability, change
from workers.disk_use import DiskUse
from workers.errors import InputError
from workers.fine_tuning import copy_of
from workers.images import Images
from workers.inference import Batch, Need, Record, gather
from workers.models.classifier import Classifier, is_out_of_memory
from workers.randomness import Draws, derive_seed, seeded

RESET = 0.2
SAMPLE_SIZE, TRUSTED_SHARE = 3000, 0.25


def _weights(twin: Classifier) -> dict[str, Tensor]:
    return {name: each.detach().cpu().contiguous() for name, each in twin.named_parameters()}


def _obstacle(model: Classifier) -> Exception | None:
    """What keeps a copy of the model from being trained, if anything does."""
    try:
        weighted_layers(model.network)
        with copy_of(model) as twin:
            twin.eval()(twin.blank(2)).sum().backward()
    except (InputError, RuntimeError, TypeError, pickle.PicklingError) as error:
        if is_out_of_memory(error):
            raise
        return error
    return None


class Twin(Stability):
    """One pass. A model that cannot be trained has no twin, and nothing then moves."""

    needs_reference: ClassVar[bool] = True

    epochs: int

    def fitting_cost(self, count: int) -> tuple[int, DiskUse]:
        return (4 * self.epochs + 4) * min(count, MOST_REFERENCE_IMAGES), DiskUse(models=1)

    def trusted(self, model: Classifier, reference: Images, seed: int) -> Images:
        return reference[:MOST_REFERENCE_IMAGES]

    @torch.inference_mode(False)
    def fit(self, model: Classifier, reference: Images, seed: int) -> dict[str, Tensor]:
        if obstacle := _obstacle(model):
            warnings.warn(f"fused will miss more, as it cannot train a twin of this model: {obstacle}", stacklevel=2)
            return {}
        with seeded(derive_seed(seed, "twin"), model.device):
            clean = self.trusted(model, reference, seed)
            with copy_of(model) as twin:
                list(forgetting(twin.eval(), model, clean, seed, RESET, self.epochs))
        return _weights(twin)

    def observe(self, batch: Batch, trials: range) -> Record:
        margin = batch.evidence["plain"]["margin"]
        return (
            super().observe(batch, trials)
            if batch.fitted
            else {"similarity": torch.ones_like(margin), "margin": margin}
        )

    def perturbed(self, batch: Batch, trials: range) -> tuple[Tensor, Tensor]:
        return batch.model.with_features(batch.pixels, batch.fitted)


class TwinFromSuspects(Twin):
    """Learns from the quarter of each class whose features move least under jitter and a reset of filters.

    A model with no twin gives the record of `NoiseStability` instead, and `has_twin` says so.
    """

    fits_to_own_images: ClassVar[bool] = True

    def observe(self, batch: Batch, trials: range) -> Record:
        record = super().observe(batch, trials) if batch.fitted else NoiseStability().observe(batch, trials)
        return record | {"has_twin": torch.full_like(record["margin"], bool(batch.fitted), dtype=torch.bool)}

    def fitting_cost(self, count: int) -> tuple[int, DiskUse]:
        passes, size = super().fitting_cost(round(TRUSTED_SHARE * min(count, SAMPLE_SIZE)))
        return passes + 4 * min(count, SAMPLE_SIZE), size

    def trusted(self, model: Classifier, reference: Images, seed: int) -> Images:
        sample = reference[Draws(seed, reference.ids).bits("sample")[:, 0].argsort(stable=True)[:SAMPLE_SIZE]]
        with copy_of(model) as twin:
            reset_filters(twin.eval(), sample, RESET)
        needs = {"reset": Need(self, 1), "jitter": Need(JitterStability(), 1)}
        records = gather(model, sample, needs, seed, {self: _weights(twin)}).values()
        ranks = torch.stack([change(record).argsort().argsort() for record in records]).amax(0)
        return sample[lowest_of_each_class(ranks, sample.labels, TRUSTED_SHARE)]
