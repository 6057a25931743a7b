"""The recommended repair."""

from typing import Annotated

from workers.defenses.forgetting import LR, MEASURED_IMAGES, forgetting
from workers.defenses.model_level import Defender
from workers.fine_tuning import copy_of
from workers.models.classifier import Classifier
from workers.options import DatasetInfo, Fraction, Plot
from workers.recipe import Rate
from workers.registry import register
from workers.repairs.base import Epochs, Repair


@register("fused")
class FusedRepair(Repair):
    """Reset the filters that clean images leave unexplained, then distil the model into itself on disturbed images.

    The reset removes triggers that have filters of their own, and the disturbances those that hide in fine detail.
    """

    reset: Annotated[Fraction, Plot("Share of filters reset")] = 0.2
    """The share of filters that the middle layers lose. More removes more, at a cost in accuracy."""
    epochs: Epochs = 10
    """Passes over the clean images, each through the model and through its copy."""
    lr: Rate = LR
    """Peak rate of Adam, as a share of each layer's typical weight."""

    def passes(self, info: DatasetInfo) -> int:
        return 2 * self.epochs * info.calibration_size + min(MEASURED_IMAGES, info.calibration_size)

    def repair(self, model: Classifier, defender: Defender) -> None:
        with copy_of(model) as teacher:
            for done in forgetting(model, teacher, defender.clean, defender.seed, self.reset, self.epochs, self.lr):
                defender.report(done)
