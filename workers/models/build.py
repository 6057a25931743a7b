"""Build a classifier from a model's options."""

from collections.abc import Mapping

import torch
from torch import Tensor

from workers.errors import InputError
from workers.models.classifier import Classifier
from workers.models.examined import examined
from workers.models.independence import check_layers
from workers.models.kernels import use_quick_cpu_kernels
from workers.models.networks import create, skeleton
from workers.models.options import Model
from workers.models.programs import ARCHIVE, PROGRAMS, load_program
from workers.models.shortcuts import shortest_route, whole
from workers.models.weights import program_weights
from workers.randomness import derive_seed, seeded


def outline(model: Model, class_count: int) -> Classifier:
    """The classifier on the meta device: it gives shapes, and computes nothing."""
    return Classifier(skeleton(model, class_count), model.takes).to("meta").eval()


def untrained(model: Model, class_count: int, device: torch.device | str = "cpu") -> Classifier:
    """With random weights, unless it is a program, which comes with its own."""
    return build(model, class_count, program_weights(model) if model.name in PROGRAMS else {}, device=device)


def check_model(model: Model, class_count: int) -> None:
    """Refuse an input size or a loss that the network cannot take, or a batch-wise layer. timm's need no pass."""
    try:
        if model.architecture.is_timm:
            classifier = outline(model, class_count)
            check_layers(classifier.network)
            classifier.network(classifier.normalise(classifier.blank()))
        else:
            classifier = untrained(model, class_count)
            if (outputs := classifier.class_count()) != class_count:
                raise InputError(f"{model.name} has {outputs} outputs, and the images have {class_count} classes")
        if model.vote_margin:
            classifier.cells()
        if model.masked_window and model.masked_window >= max(cells := classifier.cells()):
            raise InputError(
                f"masked_window {model.masked_window} hides all {cells[0]}x{cells[1]} of the model's cells"
            )
    except (RuntimeError, AssertionError, ValueError) as error:
        if not model.architecture.is_timm:
            raise
        # If some layer has no shape-only form, only a real pass can tell.
        if not isinstance(error, NotImplementedError):
            raise InputError(f"{model.name} cannot take image_size {model.image_size}: {error}") from error


def build(
    model: Model,
    class_count: int,
    weights: Mapping[str, Tensor],
    seed: int = 0,
    device: torch.device | str = "cpu",
    compiled: bool = False,
) -> Classifier:
    """The classifier in evaluation mode. Whatever `weights` lacks is initialised from the seed."""
    if model.name in PROGRAMS:
        return examined(load_program(model.name, weights[ARCHIVE], device), model.takes, model.precision).eval()
    with seeded(derive_seed(seed, "initialisation")):
        network = create(model, class_count)
    network.load_state_dict({**network.state_dict(), **weights})
    if not model.architecture.is_timm:
        own = examined(network.to(device), model.takes, model.precision)
        own.shortcut = torch.compile(whole) if compiled and own.reader.changes_nothing else None
        return own.eval()
    if torch.device(device).type == "cpu":
        use_quick_cpu_kernels(network, model.precision)
    route = shortest_route(network)
    classifier = Classifier(network, model.takes, model.precision, torch.compile(route) if compiled else route)
    return classifier.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
