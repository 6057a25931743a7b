"""How far an image's inner activations lie from those of clean images of its predicted class."""

from typing import ClassVar

import torch
from torch import Tensor

from workers.defenses.blocks import evenly
from workers.defenses.classwise import class_means, rows_of
from workers.defenses.layers import by_position, inner_layers, intercepting, watchable_layers
from workers.disk_use import DiskUse
from workers.images import Images
from workers.inference import Batch, Fitted, Need, Probe, Record, measure
from workers.models.classifier import Classifier

LAYERS = 20
MOST_REFERENCE_IMAGES = 1000
MOST_DIRECTIONS = 128
RIDGE = 0.3
FOLDS = 5
TINY = 1e-9
ROUNDING = 1e-5


def fit_gaussian(vectors: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Class means and one covariance: per-unit scales, then the leading directions of what is left, with a ridge."""
    means = class_means(vectors, labels, prior=1.0)
    residuals = vectors - means[labels]
    scale = residuals.std(0) + 0.05 * residuals.std(0).mean() + TINY
    residuals = residuals / scale
    gram = (residuals @ residuals.T).double()
    values, mixes = (part[..., -MOST_DIRECTIONS:] for part in torch.linalg.eigh(gram))
    ridge = RIDGE * gram.trace() / vectors.shape[1] + TINY
    directions = residuals.T @ (mixes / (values.clamp(min=0) + ridge).sqrt()).float()
    return {"means": means, "scale": scale, "directions": directions}


def log_distance(gaussian: Fitted, vectors: Tensor, labels: Tensor) -> Tensor:
    """log r'(R'R / ridge + I)^-1 r, by Woodbury's identity, for a scaled residual r and the reference's R."""
    residuals = (vectors - rows_of(gaussian["means"], labels)) / gaussian["scale"]
    return (residuals.square().sum(1) - (residuals @ gaussian["directions"]).square().sum(1)).clamp(min=TINY).log()


def _out_of_fold(vectors: Tensor, labels: Tensor, predictions: Tensor) -> Tensor:
    """The reference's distances as new images would get them. Under a fit to themselves they are far too small."""
    distances = torch.empty(len(vectors))
    for fold in torch.arange(len(vectors)).tensor_split(FOLDS):
        others = ~torch.isin(torch.arange(len(vectors)), fold)
        distances[fold] = log_distance(fit_gaussian(vectors[others], labels[others]), vectors[fold], predictions[fold])
    return distances


def _pool(batch: Batch, layers: list[int], means_only: bool) -> tuple[Tensor, dict[str, Tensor]]:
    """The logits, and each layer's input reduced over positions in up to three ways, by depth.

    The logits stand in for a model that shows no layer, such as a scripted one.
    """
    pooled: dict[int, dict[str, Tensor]] = {}

    def keep(layer: int, activations: Tensor, channels_first: bool) -> None:
        values = by_position(activations, len(batch.pixels), channels_first)
        pooled[layer] = {"mean": values.mean(1, dtype=torch.float32)}
        if values.shape[1] > 1 and not means_only:
            pooled[layer]["max"] = values.amax(1).float()
            if not channels_first:
                pooled[layer]["first"] = values[:, 0].float().clone()

    with intercepting(batch.model, layers, keep):
        logits = batch.model(batch.pixels)
    vectors = {f"{layer}.{way}": values for layer in layers for way, values in pooled[layer].items()}
    return logits, vectors or {"logits": logits}


class _Pooled(Probe):
    layers: tuple[int, ...]
    means_only: bool

    def needs(self) -> dict[str, Need]:
        return {}

    def observe(self, batch: Batch, trials: range) -> Record:
        logits, pooled = _pool(batch, list(self.layers), self.means_only)
        return {name: values[:, None] for name, values in (pooled | {"label": logits.argmax(1)}).items()}


def _fit_layers(
    model: Classifier, reference: Images, seed: int, layers: list[int], means_only: bool
) -> tuple[dict[str, Tensor], Tensor]:
    """A Gaussian for each pooled input, and the reference's standardised distances, as (images, Gaussians)."""
    reference = reference[:MOST_REFERENCE_IMAGES]
    record = measure(model, reference, _Pooled(layers=tuple(layers), means_only=means_only), range(1), seed)
    predictions, fitted, columns = record.pop("label")[:, 0], {"layers": torch.tensor(layers, dtype=torch.int64)}, []
    for name, values in record.items():
        vectors = values[:, 0].nan_to_num(0, 0, 0)
        fitted |= {f"{name}.{part}": tensor for part, tensor in fit_gaussian(vectors, reference.labels).items()}
        columns.append(_out_of_fold(vectors, reference.labels, predictions))
    distances = torch.stack(columns, dim=1)
    # A ViT's first class token is the same for all images, so its distance is rounding alone and must count as 0.
    is_constant = torch.stack([each.std(0).mean() < ROUNDING * each.abs().mean() for each in record.values()])
    spread = torch.where(is_constant, torch.inf, distances.std(0).clamp(min=1e-3))
    fitted |= {"centre": distances.mean(0), "spread": spread}
    return fitted, (distances - fitted["centre"]) / fitted["spread"]


def _standard_distances(batch: Batch, means_only: bool) -> Tensor:
    fitted, columns = batch.fitted, []
    for name, vectors in _pool(batch, batch.fitted_on_host["layers"].tolist(), means_only)[1].items():
        gaussian = {part: fitted[f"{name}.{part}"] for part in ("means", "scale", "directions")}
        columns.append(log_distance(gaussian, vectors, batch.predictions[:, 0]))
    return (torch.stack(columns, dim=1) - fitted["centre"]) / fitted["spread"]


class LayerDistances(Probe):
    """One pass. Records the standardised log Mahalanobis distance of each layer's input, averaged over positions."""

    needs_reference: ClassVar[bool] = True
    is_random: ClassVar[bool] = False

    layers: int

    def fitting_cost(self, count: int) -> tuple[int, DiskUse]:
        return 2 * min(count, MOST_REFERENCE_IMAGES), DiskUse(features=self.layers * min(count, MOST_DIRECTIONS))

    def fit(self, model: Classifier, reference: Images, seed: int) -> dict[str, Tensor]:
        layers = watchable_layers(model)
        return _fit_layers(model, reference, seed, layers and evenly(layers, self.layers), means_only=True)[0]

    def observe(self, batch: Batch, trials: range) -> Record:
        return {"distances": _standard_distances(batch, means_only=True)[:, None]}


def _bands(standard: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Means over all depths, the first third and the last third."""
    third = max(1, standard.shape[1] // 3)
    return standard.mean(1), standard[:, :third].mean(1), standard[:, -third:].mean(1)


def _statistics(standard: Tensor, slope: Tensor) -> Tensor:
    overall, early, late = _bands(standard)
    return torch.stack([overall, late - slope * early], dim=1)


class Activations(Probe):
    """One pass. Records two statistics, each with mean 0 and deviation 1 on clean images.

    `distance` is the mean, over up to 20 layers, of the standardised log Mahalanobis distance. `late_distance` is that
    mean over the last third of the layers, less what the first third predicts: an unusual photograph is far at every
    depth, and a trigger that looks natural only where the network has recognised it.
    """

    version: ClassVar[int] = 2
    needs_reference: ClassVar[bool] = True
    is_random: ClassVar[bool] = False

    def fitting_cost(self, count: int) -> tuple[int, DiskUse]:
        return 2 * min(count, MOST_REFERENCE_IMAGES), DiskUse(features=2 * LAYERS * min(count, MOST_DIRECTIONS))

    def fit(self, model: Classifier, reference: Images, seed: int) -> dict[str, Tensor]:
        fitted, standard = _fit_layers(model, reference, seed, evenly(inner_layers(model), LAYERS), means_only=False)
        _, early, late = _bands(standard)
        fitted["slope"] = (early * late).sum() / (early.square().sum() + 1)
        return fitted | {"sign_spread": _statistics(standard, fitted["slope"]).std(0).clamp(min=1e-3)}

    def observe(self, batch: Batch, trials: range) -> Record:
        fitted, standard = batch.fitted, _standard_distances(batch, means_only=False)
        statistics = _statistics(standard, fitted["slope"]) / fitted["sign_spread"]
        return {"distance": statistics[:, :1], "late_distance": statistics[:, 1:]}
