"""How a network is trained: the options, and the named recipes that fill them in."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from workers.options import LATER, Options

Rate = Annotated[float, Field(gt=0, le=1e30)]

_OF_PAPERS = {"optimizer": "sgd", "momentum": 0.9, "epochs": 100, "batch_size": 128}
_OF_PAPERS |= {"augment": "crop_flip", "crop_padding": "zeros"}
RECIPES: dict[str, dict[str, Any]] = {
    "fast": {"optimizer": "muon", "lr": 0.02, "weight_decay": 0.3, "momentum": 0.6, "schedule": "linear"}
    | {"epochs": 10, "batch_size": 250, "label_smoothing": 0.2}
    | {"augment": "crop_flip", "crop_shift": 0.0625, "crop_padding": "reflect", "flips": "alternating"},
    "backdoorbench": _OF_PAPERS | {"lr": 0.01, "weight_decay": 5e-4, "schedule": "cosine"},
    "toolbox": _OF_PAPERS | {"lr": 0.1, "weight_decay": 1e-4, "schedule": "step"},
}
_OF_AN_OPTIMISER = ("lr", "weight_decay", "momentum")
_SGD = {"lr": 0.01, "weight_decay": 5e-4}


class Recipe(Options):
    """How a model is trained: its optimiser, schedule and augmentation."""

    recipe: Literal["fast", "backdoorbench", "toolbox"] | None = None
    """A named set of the options below. Any that is given overrides it."""
    epochs: Annotated[int, Field(ge=0, le=100_000)] = 3
    """Passes over the training set; 0 evaluates the starting weights."""
    lr: Rate = 1e-3
    """Peak learning rate; 0.01 by default for SGD."""
    weight_decay: Annotated[float, Field(ge=0, le=1000)] = 0.05
    """Decoupled and on weight matrices only; for SGD an L2 penalty on all parameters, 5e-4 by default."""
    batch_size: Annotated[int, Field(ge=1, le=1_000_000)] = 32
    """Images in a training step."""
    augment: Literal["none", "flip", "crop", "crop_flip"] = "none"
    """Random mirroring, random shifts, or both. Applied after the trigger."""
    optimizer: Annotated[Literal["adamw", "sgd", "muon"], LATER] = "adamw"
    """AdamW clips the gradient's norm at 1. Muon takes the hidden layers' weights, and leaves the rest to AdamW."""
    momentum: Annotated[float, Field(ge=0, lt=1), LATER] = 0.9
    """Of SGD or Muon, or AdamW's first beta."""
    schedule: Annotated[Literal["one_cycle", "cosine", "linear", "step", "constant"], LATER] = "one_cycle"
    """Of the learning rate. `step` divides it by 10 at half and at three quarters of the training."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1), LATER] = 0.0
    """The share of each label that is spread over all classes."""
    crop_shift: Annotated[float, Field(gt=0, le=0.5), LATER] = 0.125
    """The largest random shift, as a share of the side: 4 of 32 px by default."""
    crop_padding: Annotated[Literal["edge", "zeros", "reflect"], LATER] = "edge"
    """What a shift brings into view."""
    flips: Annotated[Literal["random", "alternating"], LATER] = "random"
    """Whether an image's mirroring is drawn in each epoch, or drawn once and then swapped in each."""

    @model_validator(mode="before")
    @classmethod
    def _filled_in(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        named = RECIPES.get(str(given.get("recipe")), {})
        if "optimizer" in given and given["optimizer"] != named.get("optimizer"):
            named = {option: value for option, value in named.items() if option not in _OF_AN_OPTIMISER}
        return (_SGD if (named | given).get("optimizer") == "sgd" else {}) | named | given

    def without_flips(self) -> Self:
        """For images that change their class in a mirror."""
        return self.model_copy(update={"augment": "crop" if "crop" in self.augment else "none"})
