"""Both sides get the same batches and random numbers, so that their results can be compared weight by weight."""

import contextlib
import typing
from copy import deepcopy
from dataclasses import replace
from itertools import repeat
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, prune

from benchmarks.agreement.bench import Bench, apart, scope, timed
from workers.defenses.model_level import Defender
from workers.inference import accuracy
from workers.models.classifier import Classifier
from workers.objectives import TrainingBatch
from workers.optimiser import SCHEDULES
from workers.randomness import Draws, derive_seed, seeded
from workers.recipe import Recipe
from workers.repairs import REPAIRS
from workers.repairs.nad import attention
from workers.training import batches, training_batch


def _ours(bench: Bench, name: str, **options: Any) -> tuple[nn.Module, str]:
    method, defender = REPAIRS.create(name, options), Defender(bench.clean, 0)
    return timed(
        lambda: method.repaired(bench.model, replace(defender, learnt=method.learnt(bench.model, defender))).network
    )


def _compared(bench: Bench, *both: tuple[nn.Module, str]) -> str:
    return ", theirs ".join(f"{bench.quality(network)} in {took}" for network, took in both)


def _batch(bench: Bench) -> TrainingBatch:
    images = bench.clean[:100]
    return TrainingBatch(images.pixels() / 255, images.labels, images.rows, Draws(0, images.ids), 0, images.pixels())


def _gradient(network: nn.Module) -> Tensor:
    return parameters_to_vector(each.grad for each in network.parameters())


def _first_epoch(bench: Bench) -> list[tuple[Tensor, Tensor]]:
    """The eight batches that patchsweep draws."""
    recipe, model, clean = Recipe(recipe="backdoorbench"), bench.model, bench.clean
    drawn = (training_batch(model, clean, places, recipe, 0, 0) for places in batches(len(clean), 128, 0, 0))
    return [(model.normalise(batch.pixels), batch.labels) for batch in drawn]


def _one_epoch(bench: Bench, name: str, mode: str) -> str:
    """At the constant rate that their schedule has within an epoch."""
    args = SimpleNamespace(linear_name="fc", ft_mode=mode, lr=0.01, epochs=1, lb_smooth=None, alpha=0.2)
    names = scope(net=bench.network(), args=args, init=mode == "fst")
    names["train_data"] = _first_epoch(bench)
    with seeded(derive_seed(0, "repair")):
        bench.run_lines(
            "stable_backdoor_purification/fine_tune/ft.py", "original_linear_norm =", "one_epoch_loss =", names
        )
    with patch.dict(SCHEDULES, cosine=SCHEDULES["constant"]):
        ours, _ = _ours(bench, name, epochs=1, batch_size=128, weight_decay=0)
    start, *ends = (
        parameters_to_vector(w.contiguous() for w in each.parameters()).detach()
        for each in (bench.model, ours, names["net"])
    )
    return f"the weights' changes {apart(ends[0] - start, ends[1] - start)}"


def fine_tune(bench: Bench) -> str:
    return _one_epoch(bench, "fine_tune", "ft")


def fst(bench: Bench) -> str:
    return _one_epoch(bench, "fst", "fst")


def fine_prune(bench: Bench) -> str:
    """Its pruning. Theirs is given the clean images to measure accuracy on, in place of the test set."""
    args = SimpleNamespace(model="", device="cpu", once_prune_ratio=0.01, acc_ratio=0.1, non_blocking=False)
    network, clean = bench.network(), bench.clean

    def test(network: nn.Module, images: Any, *_: Any) -> list[dict[str, float]]:
        return [{"test_acc": accuracy(Classifier(network, bench.model.input_format), clean) if images else 0}]

    names = scope(netC=network, args=args, trainloader=bench.loader(clean, 256, augments=False), prune=prune)
    names |= {"clean_train_dataset_without_transform": clean, "given_dataloader_test": test, "criterion": None}
    names |= {"clean_test_dataloader": clean, "bd_test_dataloader": None, "Metric_Aggregator": MagicMock()}
    names |= {"bd_test_dataset_without_transform": MagicMock()}
    _, took = timed(
        lambda: bench.run_lines(
            "BackdoorBench/defense/fp.py", 'if args.model == "vit_b_16"', "prune_info_recorder.to_dataframe", names
        )
    )
    ours, our_time = timed(lambda: REPAIRS["fine_prune"]().learnt(bench.model, Defender(clean, 0))["pruned"])
    same = torch.equal(ours, names["seq_sort"][: len(ours)])
    return f"{len(ours)} channels in {our_time}, theirs {names['num_pruned'] - 1} in {took}; the same order: {same}"


def clp(bench: Bench) -> str:
    network, (ours, our_time) = bench.network(), _ours(bench, "clp")
    _, took = timed(lambda: bench.definitions("BackdoorBench/defense/clp.py")["CLP_prune"](network, 3))
    weights = (parameters_to_vector(each.parameters()).detach() for each in (ours, network))
    return f"{_compared(bench, (ours, our_time), (network, took))}; weights {apart(*weights)}"


def ft_sam(bench: Bench) -> str:
    batch, ours, network = _batch(bench), deepcopy(bench.model).train(), bench.network().train()
    REPAIRS["ft_sam"]().loss(ours, batch).backward()
    tools = bench.definitions("BackdoorBench/utils/defense_utils/sam/util.py", _BatchNorm=nn.BatchNorm2d)
    code = bench.definitions(
        "BackdoorBench/utils/defense_utils/sam/sam.py", contextlib=contextlib, ReduceOp=MagicMock(), **tools
    )
    sam = code["SAM"](
        network.parameters(), torch.optim.SGD(network.parameters(), 0), network, 0, MagicMock(step=lambda: 2), True
    )
    # Their smoothing is spread over the other classes alone.
    sam.set_closure(
        lambda *given: tools["smooth_crossentropy"](*given, 0.09).mean(), ours.normalise(batch.pixels), batch.labels
    )
    sam.step()
    return f"gradients {apart(_gradient(ours), _gradient(network))}"


def nad(bench: Bench) -> str:
    student, teacher = torch.randn(2, 8, 16, 8, 8)
    theirs = bench.definitions("BackdoorBench/defense/nad.py", PureCleanModelTrainer=object)["AT"](2)(student, teacher)
    return (
        f"losses {apart(functional.mse_loss(*(attention(each.flatten(2).mT) for each in (student, teacher))), theirs)}"
    )


def i_bau(bench: Bench) -> str:
    """With half the batch perturbed, so that the indirect part of the hypergradient counts."""
    batch, ours, network, found = _batch(bench), deepcopy(bench.model), bench.network(), 0.1 * torch.randn(1, 3, 32, 32)
    REPAIRS["i_bau"](perturbed=0.5).hypergradient_loss(
        ours, batch, (batch.pixels, batch.labels), found.clone().requires_grad_()
    ).backward()
    kinds = {"List": typing.List, "Callable": typing.Callable, "Tensor": Tensor}  # noqa: UP006
    code = bench.definitions("BackdoorBench/defense/i-bau.py", torch_grad=torch.autograd.grad, repeat=repeat, **kinds)
    code |= {"images_list": [ours.normalise(batch.pixels)], "labels_list": [batch.labels], "batchnum": 0}
    code |= {
        "model": network,
        "args": SimpleNamespace(device="cpu"),
        "random": MagicMock(sample=lambda *_: list(range(50))),
    }
    bench.run_lines("BackdoorBench/defense/i-bau.py", "def loss_inner", "images_list, labels_list = [], []", code)
    with patch.object(torch, "zeros_like", lambda like, **_: like.new_zeros(like.shape)):
        inner = code["GradientDescent"](code["loss_inner"], 0.1)
        code["fixed_point"](found, list(network.parameters()), 5, inner, code["loss_outer"])
    return f"hypergradients {apart(_gradient(ours), _gradient(network))}"


def anp(bench: Bench) -> str:
    layers = bench.definitions(
        "ANP_backdoor/models/anp_batchnorm.py", Parameter=nn.Parameter, init=nn.init, Tensor=Tensor
    )
    args, noisy = SimpleNamespace(anp_eps=0.4, anp_steps=1, anp_alpha=0.2), bench.network()
    code = bench.definitions("ANP_backdoor/optimize_mask_cifar.py", args=args, models=SimpleNamespace(**layers))
    for name, norm in [each for each in noisy.named_modules() if isinstance(each[1], nn.BatchNorm2d)]:
        noisy.set_submodule(name, own := layers["NoisyBatchNorm2d"](norm.num_features))
        own.load_state_dict(norm.state_dict(), strict=False)

    masks, noise = ([p for n, p in noisy.named_parameters() if kind in n] for kind in ("neuron_mask", "neuron_noise"))
    optimisers = torch.optim.SGD(masks, 0.2, momentum=0.9), torch.optim.SGD(noise, 0.4)
    with seeded(derive_seed(0, "learn")):
        code["mask_train"](noisy, nn.CrossEntropyLoss(), *optimisers, _first_epoch(bench))
    ours = REPAIRS["anp"](steps=8).learnt(bench.model, Defender(bench.clean, 0))
    return f"the masks' changes {apart(1 - torch.cat(list(ours.values())), 1 - torch.cat(masks).detach())}"


ALL = fine_tune, fst, fine_prune, clp, ft_sam, nad, i_bau, anp
