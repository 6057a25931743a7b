"""A model's options: which network, where its weights start, and how it is trained. A spec gives them as one."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from workers.models import from_scratch
from workers.models.architectures import Architecture, architecture, canonical_name, is_transformer
from workers.models.input_format import InputFormat, Returns
from workers.models.normalisation import STATISTICS, in_unit_range
from workers.options import Options
from workers.precision import PrecisionOption
from workers.recipe import Rate, Recipe

LARGEST_SIDE = 2048
Side = Annotated[int, Field(ge=1, le=LARGEST_SIDE)]
InputSide = Annotated[int, Field(ge=8, le=LARGEST_SIDE)]


def _listed(values: Any) -> Any:
    if isinstance(values, str):
        return values.strip("[]() ").split(",")
    return [values] if isinstance(values, int | float) else values


Channels = Annotated[tuple[float, ...], BeforeValidator(_listed)]


def _default_size(options: dict[str, Any]) -> Any:
    """None leaves it to the images, which whoever has them then gives."""
    return ("name" in options and architecture(options["name"]).takes.size) or None


class Network(Options):
    name: str
    weights: Path | None = None
    """A checkpoint to start from: a file, or a folder as the Hugging Face hub has it."""
    weights_key: str | None = None
    """Which of a checkpoint's sets of weights, such as state_dict_ema; by default the one that its writer evaluates."""
    trust_code: bool | None = None
    """Load a TorchScript or torch.export file, which can run any code."""
    pretrained: bool = Field(default_factory=lambda options: options.get("name") not in from_scratch.NAMES)
    """Start from the library's pretrained weights, unless `weights` is given; by default if it is a library's."""
    arguments: str | None = None
    """Further arguments of the library's builder, as a JSON object."""
    image_size: InputSide = Field(default_factory=_default_size)
    """Side, or height, of the model's input; by default the checkpoint's, the pretrained one, or else the images'."""
    image_width: InputSide | None = None
    """Width of an input that is not square."""
    channels: Annotated[int, Field(ge=1, le=3)] | None = None
    """1 for a network that takes grey images; by default as its checkpoint has it."""
    interpolation: Literal["bilinear", "bicubic"] | None = None
    """How images are resized to the input; by default as in the checkpoint or in pretraining."""
    mean: Channels | None = None
    """Subtracted from pixels of 0 to 1, as one value or three; by default the checkpoint's or the pretrained one."""
    std: Channels | None = None
    """What they are then divided by."""
    normalisation: Literal["imagenet", "cifar10"] | None = None
    """That data set's usual `mean` and `std`."""
    output: str | None = None
    """Which of several outputs holds the logits: a place, a key or a path such as heads.0."""
    returns: Returns | None = None
    """What that output holds, if it cannot be told by looking."""
    precision: PrecisionOption = "float32"
    """Arithmetic for training and inference; `auto` is the faster of the two where the model runs."""
    group_rows: Side | None = None
    """Confine a ViT's attention to groups this many tokens tall; the whole height if only group_cols is given."""
    group_cols: Side | None = None
    """Confine a ViT's attention to groups this many tokens wide; the whole width if only group_rows is given."""

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        return cls.spelt(name)

    @classmethod
    def spelt(cls, name: str) -> str:
        return canonical_name(name)

    @field_validator("arguments")
    @classmethod
    def _is_an_object(cls, text: str | None) -> str | None:
        if text is not None and not isinstance(json.loads(text), dict):
            raise ValueError("""arguments must be a JSON object in quotes, such as '{"depth": 6}'""")
        return text and json.dumps(json.loads(text), sort_keys=True)

    @model_validator(mode="after")
    def _check_input(self) -> Self:
        if self.channels == 2:
            raise ValueError("channels must be 1 or 3")
        if self.normalisation and (self.mean or self.std):
            raise ValueError("give either normalisation, or mean and std")
        if self.image_width and not self.image_size:
            raise ValueError("image_width needs image_size, which is then the height")
        self.takes  # noqa: B018 (it refuses statistics in mixed units)
        return self

    @property
    def architecture(self) -> Architecture:
        return architecture(self.name)

    @property
    def shape(self) -> tuple[int, int]:
        return self.image_size, self.image_width or self.image_size

    @property
    def takes(self) -> InputFormat:
        own, (height, width) = self.architecture.takes, self.shape
        mean, std = STATISTICS[self.normalisation] if self.normalisation else (own.mean, own.std)
        return InputFormat(
            height if height == width else (height, width),
            *in_unit_range(self.mean or mean, self.std or std),
            self.interpolation or own.interpolation,
            self.output,
            self.returns,
            self.channels,
        )


def _default_lr(options: dict[str, Any]) -> float:
    return 2e-4 if options["pretrained"] and "name" in options and is_transformer(options["name"]) else 1e-3


class Model(Recipe, Network):
    """A classifier of timm, torchvision or transformers, a BagNet or a network for small images, and its training."""

    lr: Rate = Field(default_factory=_default_lr)
    """Peak learning rate; by default 0.01 for SGD, 2e-4 for pretrained transformers and 1e-3 otherwise."""
    masked_window: Side | None = None
    """Train a small-field model with a window of this many cells a side masked; PatchGuard's authors use 6."""
    window_loss: Literal["strongest", "worst"] | None = Field(
        default_factory=lambda options: "strongest" if options["masked_window"] else None
    )
    """Which window: the true class's strongest (PatchGuard's loss, the default) or the one of highest loss."""
    cutout: Side | None = None
    """Train with random squares of this side, in pixels at the model's input, filled with the mean."""
    cutouts: Annotated[int, Field(ge=1, le=64)] | None = Field(
        default_factory=lambda options: 2 if options["cutout"] else None
    )
    """Squares in each training image; 2 by default."""
    band: Side | None = None
    """Train on one random upright band of this width in each image, for de-randomised smoothing."""
    vote_margin: Annotated[float, Field(gt=0, le=1)] | None = None
    """Train a small-field model by BagCert's loss, until the true class leads by this share of the votes."""
    interval_patch: Side | None = None
    """Train on the interval bounds under a patch of this side."""
    interval_places: Annotated[int, Field(ge=1, le=1024)] | None = Field(
        default_factory=lambda options: 5 if options["interval_patch"] else None
    )
    """Random places of that patch in each training image; 5 by default."""

    @model_validator(mode="after")
    def _check_masks(self) -> Self:
        if self.window_loss and not self.masked_window:
            raise ValueError("window_loss needs masked_window")
        losses = [name for name in ("masked_window", "vote_margin", "interval_patch", "band") if getattr(self, name)]
        if len(losses) > 1:
            raise ValueError(f"{' and '.join(losses)} train for different defences: give one")
        if self.label_smoothing and losses and not self.band:
            raise ValueError(f"the loss of {losses[0]} takes no label_smoothing: give 0")
        if self.interval_places and not self.interval_patch:
            raise ValueError("interval_places needs interval_patch")
        if self.interval_patch and self.image_size and self.interval_patch >= min(self.shape):
            raise ValueError(f"interval_patch {self.interval_patch} would fill the {min(self.shape)} px input")
        if self.cutouts and not self.cutout:
            raise ValueError("cutouts needs cutout, the squares' side")
        if self.cutout and self.image_size and self.cutout >= min(self.shape):
            raise ValueError(f"cutout {self.cutout} would hide all of the {min(self.shape)} px input")
        return self
