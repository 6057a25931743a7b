"""What every repair provides."""

from abc import abstractmethod
from typing import Annotated, Any, Literal

from pydantic import Field
from torch import Tensor

from workers.defenses.layers import check_layers_of, weighted_layers
from workers.defenses.model_level import Defender, ModelDefense
from workers.fine_tuning import copy_of
from workers.models.classifier import Classifier
from workers.models.options import Model
from workers.options import DatasetInfo
from workers.randomness import derive_seed, seeded
from workers.recipe import Rate
from workers.registry import Registry

Epochs = Annotated[int, Field(ge=1, le=100_000)]
BatchSize = Annotated[int, Field(ge=2, le=1_000_000)]
Decay = Annotated[float, Field(ge=0, le=1000)]


class Repair(ModelDefense):
    """Changes a model's weights, and never its layers, so that it forgets a backdoor."""

    @abstractmethod
    def repair(self, model: Classifier, defender: Defender) -> None:
        """Change `model`, which is a copy in evaluation mode, with what the `defender` has.

        Gradients are on, and torch's generators are seeded.
        """

    def passes(self, info: DatasetInfo) -> int:
        """About how many images `repair` sends through a network on the data set of `info`, for `plan`."""
        return 0

    def check(self, model: Model, info: DatasetInfo) -> None:
        check_layers_of(model, weighted_layers)

    def learnt(self, model: Classifier, defender: Defender) -> dict[str, Tensor]:
        weighted_layers(model.network)
        return super().learnt(model, defender)

    def repaired(self, model: Classifier, defender: Defender) -> Classifier:
        """A copy of `model` that `repair` has changed with this `defender`."""
        weighted_layers(model.network)
        with copy_of(model) as twin, seeded(derive_seed(defender.seed, "repair"), model.device):
            self.repair(twin.eval(), defender)
        return twin.eval()


class FineTuningRepair(Repair):
    """The defaults are BackdoorBench's: momentum 0.9 and a cosine schedule."""

    epochs: Epochs = 100
    """Passes over the clean images."""
    lr: Rate = 0.01
    """Peak learning rate."""
    batch_size: BatchSize = 256
    """Images in a step."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    """AdamW needs a far lower `lr`."""
    weight_decay: Decay = 5e-4
    """As a model's."""
    augment: Literal["none", "crop", "crop_flip"] = "crop_flip"
    """Shifts of up to an eighth of the side, and flips if the model's labels survive a mirror."""

    def recipe(self, **changes: Any) -> dict[str, Any]:
        """Its options as `Defender.fine_tuning` takes them, with any `changes`."""
        return {name: getattr(self, name) for name in FineTuningRepair.model_fields} | changes

    def passes(self, info: DatasetInfo) -> int:
        return self.epochs * info.calibration_size


REPAIRS = Registry("repair", "repairs", Repair)
