"""What every component must hold to, checked by running it on a few images."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from workers.attacks.base import Attack, Role
from workers.attacks.learnt import LearntAttack, whole_trigger
from workers.audits.base import Audit, Finding
from workers.certified.base import Certifier
from workers.cleansers.base import Cleanser
from workers.datasets.base import Dataset
from workers.datasets.loaded import forget_loaded
from workers.defenses.base import Defense, Detector
from workers.defenses.model_level import Defender, ModelDefense
from workers.errors import InputError
from workers.images import Images
from workers.inference import Batch, Evidence, Fitted, Need, Probe, Record, gather, join, measure, select
from workers.models.build import build
from workers.models.classifier import ROUNDING, Classifier, evaluating
from workers.models.independence import verify_independence
from workers.models.options import Model
from workers.plugins.locality import blaming_plugins, in_words, is_local, place_of
from workers.randomness import Draws, all_seeded, seeded
from workers.repairs.base import Repair

IMAGES_COMPARED = 4
MOST_DIFFERING = 0.25
"""Of the values of two records that count as the same, since rounding can tip a close call."""
SEEDED = "Take every random number from `draws`"


class ContractError(InputError):
    """A component does something that would make its numbers wrong."""


def _place(component: object, method: str) -> str:
    function = inspect.unwrap(getattr(type(component), "function", None) or getattr(type(component), method))
    code = getattr(function, "__code__", None) or getattr(function.__init__, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else type(component).__name__


@contextmanager
def _in(component: object, method: str) -> Iterator[None]:
    """An error that shows no line of the user's gets that of the method."""
    name = type(component).__name__ + ("" if hasattr(component, "function") else f".{method}")
    try:
        with blaming_plugins():
            yield
    except Exception as error:
        if isinstance(error, ContractError) and error.__cause__:
            raise
        start = "" if place_of(error) else f"{_place(component, method)}: {name}: "
        raise ContractError(start + in_words(error)) from error


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ContractError(problem)


def _twice(call: Any) -> list[Any]:
    results = []
    for chance in 1, 2:
        with all_seeded(chance):
            results.append(call())
    return results


def _tensors(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(each, Tensor) for each in value.values())


def _same(first: Mapping[str, Tensor], second: Mapping[str, Tensor], slack: float = 0.0) -> bool:
    """`slack` is a share of the largest value. With any, a few values may differ by more."""

    def same(one: Tensor, other: Tensor) -> bool:
        if one.shape != other.shape or not one.numel():
            return one.shape == other.shape
        one, other = (
            one.detach().double().nan_to_num(0, 1e30, -1e30),
            other.detach().double().nan_to_num(0, 1e30, -1e30),
        )
        differing = (one - other).abs() > slack * (one.abs().max() + 1e-3)
        return bool(differing.double().mean() <= (MOST_DIFFERING if slack else 0))

    return first.keys() == second.keys() and all(same(first[name], second[name]) for name in first)


def _only(record: Record, name: str) -> Record:
    return {name: record[name]} if name in record else {}


def check_attack(attack: Attack, train: Images, class_count: int) -> None:
    with _in(attack, "learn" if isinstance(attack, LearntAttack) else "design"):
        trigger, again = _twice(partial(whole_trigger, attack, train, class_count, 0, is_trial=True))
        _require(_tensors(trigger), "it must return a dictionary of tensors")
        _require(_same(trigger, again), "it gives another trigger at the same seed. Draw from `Draws.once(seed)`")
    images = train[:IMAGES_COMPARED]
    pixels = images.pixels() if attack.stamps_bytes else images.pixels().float()

    def stamped(role: Role, rows: slice = slice(None)) -> Tensor:
        given = pixels[rows].clone()
        others = {"others": pixels.roll(1, 0)[rows].float()} if attack.borrows and role == Role.COVER else None
        found = attack.stamp(given, trigger | others if others else trigger, Draws(0, images.ids[rows]), role)
        shown = tuple(found.shape) if isinstance(found, Tensor) else found
        _require(
            shown == given.shape, f"it must return pixels of the shape that it got, {tuple(given.shape)}, not {shown}"
        )
        _require(found.dtype == torch.uint8 or not attack.stamps_bytes, "with stamps_bytes it must return uint8")
        return found.detach().float()

    with _in(attack, "stamp"):
        for role in Role.POISON, Role.TEST, *([Role.COVER] if attack.cover_share() else []):
            whole, other = _twice(partial(stamped, role))
            _require(whole.isfinite().all(), "it gives NaN or infinite pixels")
            low, high = float(whole.min()), float(whole.max())
            _require(low >= -255 and 2 < high <= 510, f"pixels run from 0 to 255, and it gives {low:g} to {high:g}")
            _require(torch.equal(whole, other), f"it gives other pixels when called again. {SEEDED}")
            singly = torch.cat([stamped(role, slice(row, row + 1)) for row in range(len(images))])
            _require((singly - whole).abs().max() < 0.5, "what it does to an image depends on the others in the batch")
        _require(_same(trigger, again), "it changes the trigger that it is given")


def _state_of(model: Classifier) -> tuple[dict[str, Tensor], object]:
    hooks = [(each.training, len(each._forward_hooks), len(each._forward_pre_hooks)) for each in model.modules()]
    flags = [(parameter.requires_grad, parameter.grad is None) for parameter in model.parameters()]
    return {key: values.clone() for key, values in model.state_dict().items() if isinstance(values, Tensor)}, (
        hooks,
        flags,
    )


@contextmanager
def _leaving_alone(model: Classifier) -> Iterator[None]:
    weights, settings = _state_of(model)
    try:
        yield
    finally:
        now = model.state_dict()
        changed = [key for key in weights if key not in now or not torch.equal(weights[key], now[key])]
        if changed:
            model.load_state_dict(weights, strict=False)
    _require(not changed, f"it changes the model's {', '.join(changed[:3])}. Work on a copy")
    _require(_state_of(model)[1] == settings, "it leaves the model in training mode, or with hooks or gradients")


@dataclass
class _Probing:
    model: Classifier
    images: Images
    fitted: dict[Probe, Fitted]

    def check(self, need: Need) -> None:
        probe, images, trials = need.probe, self.images[:IMAGES_COMPARED], range(min(need.trials, 2))
        for earlier in probe.needs().values():
            self.check(earlier)
        if probe.needs_reference and probe not in self.fitted:
            with _in(probe, "fit"), _leaving_alone(self.model):
                self.fitted[probe], again = _twice(partial(probe.fit, self.model, self.images, 0))
                _require(_tensors(again), "it must return a dictionary of tensors")
                _require(_same(self.fitted[probe], again, 1e-4), "it learns something else at the same seed")
        evidence = gather(self.model, images, probe.needs(), 0, self.fitted)

        def record(trials: range = trials, seed: int = 0, size: int | None = None) -> Record:
            return measure(self.model, images, probe, trials, seed, evidence, self.fitted.get(probe), size)

        overrides_view = type(probe).observe is Probe.observe
        with _in(probe, "view" if overrides_view else "observe"), _leaving_alone(self.model):
            if overrides_view:
                self._check_view(probe, images, evidence)
            before, (whole, again) = self.model.passes, _twice(record)
            passes = (self.model.passes - before) / (2 * len(images))
            wanted = (len(images), len(trials))
            _require(all(each.shape[:2] == wanted for each in whole.values()), "records must be (images, trials, ...)")
            _require(_same(whole, again, 1e-5), f"it gives other results when called again. {SEEDED}")
            # A function's count of passes may well depend on the batch.
            slack, singly = 8 * ROUNDING[self.model.arithmetic], record(size=1) | _only(whole, "passes")
            _require(_same(whole, singly, slack), "its result for an image depends on the others in the batch")
            apart = join([record(range(trial, trial + 1)) for trial in trials], dim=1)
            _require(_same(whole, apart, slack), "a trial depends on the trials before it")
            _require(probe.is_random or _same(whole, record(seed=1), 1e-5), "it draws, so `is_random` must be true")
            declared = probe.passes_at(len(trials), self.model.input_format.shape)
            _require(
                passes <= declared or "passes" in whole, f"it makes {passes:g} passes, and `passes` says {declared}"
            )

    def batch(self, images: Images, evidence: Evidence, probe: Probe | None = None) -> Batch:
        device, fitted = self.model.device, self.fitted.get(probe, {}) if probe else {}
        moved = {name: {key: part.to(device) for key, part in each.items()} for name, each in evidence.items()}
        state = {name: part.to(device) for name, part in fitted.items()}
        draws = Draws(0, images.ids.to(device))
        return Batch(
            self.model, images.pixels(device), images.labels.to(device), draws, moved, state, fitted, len(images)
        )

    def _check_view(self, probe: Probe, images: Images, evidence: Evidence) -> None:
        batch = self.batch(images, evidence, probe)
        before, view = batch.pixels.clone(), probe.view(batch, 0)
        _require(isinstance(view, Tensor) and view.shape[:2] == before.shape[:2], "it must return a batch of pixels")
        _require(torch.equal(batch.pixels, before), "it changes `batch.pixels`, which all trials share. Clone them")
        _require(view.abs().max() < 16, f"pixels run from 0 to 1 here, and it gives up to {float(view.abs().max()):g}")


def _many(evidence: Evidence, labels: Tensor, count: int) -> tuple[Evidence, Tensor]:
    """The records of a few images, repeated with a little noise."""
    rows = torch.arange(max(count, len(labels))) % len(labels)

    def jittered(values: Tensor) -> Tensor:
        return (
            values * (1 + 0.01 * torch.randn(values.shape)).to(values.dtype) if values.is_floating_point() else values
        )

    with seeded(0):
        repeated = select(evidence, rows)
        return {name: {key: jittered(part) for key, part in each.items()} for name, each in repeated.items()}, labels[
            rows
        ]


def _one_each(values: Any, count: int, what: str, dtype: torch.dtype | None = None) -> None:
    shown = f"{values.dtype} of shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
    is_right = isinstance(values, Tensor) and values.shape == (count,) and dtype in (None, values.dtype)
    _require(is_right, f"{what} must be one {'bool' if dtype else 'number'} for each of {count} images, not {shown}")


def _check_detector(detector: Detector, evidence: Evidence, labels: Tensor) -> None:
    scores = hasattr(detector, "score") and not is_local(type(detector).judge.__module__)
    with _in(detector, "score" if scores else "calibrate"):
        if scores:
            found = detector.score(evidence, detector.fit(evidence, labels))  # type: ignore[attr-defined]
            _require(isinstance(found, tuple) and len(found) == 2, "it must return a pair: the scores, and {}")
            _one_each(found[0], len(labels), "the score")
        calibration, again = _twice(partial(detector.calibrate, evidence, labels))
        _require(_tensors(calibration), "what it learns must be a dictionary of tensors")
        _require(_same(calibration, again), "it gives other results when called again. Draw in a probe, from `draws`")
    with _in(detector, "score" if scores else "judge"):
        verdicts, few = (detector.judge(select(evidence, rows), calibration) for rows in (slice(None), slice(2)))
        _one_each(verdicts.score, len(labels), "the score")
        _one_each(verdicts.flagged, len(labels), "flagged", torch.bool)
        _require(_same({"": verdicts.score[:2]}, {"": few.score}, 1e-4), "an image's score depends on the other images")
        _require(verdicts.statistics.keys() <= set(detector.statistics), "list all its statistics in `statistics`")
    with _in(detector, "describe"):
        _require(detector.describe(calibration).keys() <= detector.findings.keys(), "list all its keys in `findings`")


def _check_whole_model(method: ModelDefense, model: Classifier, defender: Defender) -> None:
    unseeded = "it gives other results at the same seed. Draw with torch"
    with _in(method, "learn"):
        learnt, again = _twice(partial(method.learnt, model, defender))
        _require(_same(learnt, again, 1e-4), unseeded)
    if isinstance(method, Audit):
        with _in(method, "judge"):
            finding, count = method.judge(learnt), model.class_count()
            _require(isinstance(finding, Finding), "it must return a Finding")
            _require(0 <= finding.suspect_class < count, f"suspect_class must be one of the {count} classes")
            _require(
                finding.trigger is None or finding.trigger.shape[:-2] == (3,), "trigger must be (3, height, width)"
            )
    if isinstance(method, Repair):
        with _in(method, "repair"):
            first, second = _twice(lambda: _state_of(method.repaired(model, replace(defender, learnt=learnt)))[0])
            shapes = [{key: each.shape for key, each in state.items()} for state in (first, _state_of(model)[0])]
            _require(shapes[0] == shapes[1], "it changes the network's layers. Change only their weights")
            _require(_same(first, second, 1e-4), unseeded)


def check_method(method: Defense, model: Classifier, images: Images, calibration_size: int) -> None:
    """Of a detector, a certified defence, a cleanser, or the probes of a method of another kind."""
    probing = _Probing(model, images, {})
    with _in(method, "probes"):
        needs = method.needs()
        _require(all(isinstance(need, Need) for need in needs.values()), "each value must be a Need(probe, trials)")
    with evaluating(model):
        for need in needs.values():
            probing.check(need)
        few = gather(model, images, needs, 0, probing.fitted)
        if isinstance(method, Certifier):
            with _in(method, "defend"), _leaving_alone(model):
                judged, batch = method.judge(few), probing.batch(images, {})
                defended = method.defend(batch, batch.pixels)
                _one_each(judged.certified, len(images), "certified", torch.bool)
                pairs = [{"label": each.label.cpu(), "alert": each.alert.cpu()} for each in (judged, defended)]
                _require(_same(pairs[0], pairs[1], 1e-9), "it must give the labels and alerts of `judge`")
    evidence, labels = _many(few, images.labels, calibration_size)
    if isinstance(method, Cleanser):
        evidence = {**evidence, **({"trusted": evidence["plain"] | {"truth": labels}} if method.needs_trusted else {})}
        with _in(method, "suspects"):
            found, again = _twice(partial(method.suspects, evidence, labels))
            _one_each(found.score, len(labels), "the score")
            _one_each(found.removed, len(labels), "removed", torch.bool)
            _require(torch.equal(found.removed, again.removed), "it removes other images when called again")
    elif isinstance(method, Detector):
        _check_detector(method, evidence, labels)
    elif isinstance(method, ModelDefense):
        _check_whole_model(method, model, Defender(images, 0))


def check_network(model: Model, images: Images, class_count: int) -> None:
    with _in(model, "spelt"):
        built, again = _twice(partial(build, model, class_count, {}))
        _require(
            _same(_state_of(built)[0], _state_of(again)[0]), "its weights do not follow the seed. Draw them with torch"
        )
        _require(built.class_count() == class_count, f"it has {built.class_count()} outputs for {class_count} classes")
        verify_independence(built)
        if model.epochs:
            with seeded(0):
                logits = built.train()(built.resize(images[:IMAGES_COMPARED].pixels()))
            _require(logits.requires_grad, "no gradient reaches its weights, so it cannot be trained")
            logits.sum().backward()


def check_dataset(dataset: Dataset) -> None:
    def first_images() -> Images:
        forget_loaded()
        selection = dataset.select()
        images, info = selection.shards["test"][0].decode(), selection.info
        _require(len(images) == len(selection.shards["test"][0].names()), "a shard needs a name for each image")
        _require(
            images.shape == info.shape and images.shards[0].dtype == torch.uint8, "images must be uint8 of `shape`"
        )
        _require(images.labels.min() >= 0 and images.labels.max() < len(info.classes), "labels must index `classes`")
        return replace(images, shards=())

    with _in(dataset, "load" if hasattr(dataset, "load") else "select"):
        first, again = _twice(first_images)
        is_same = torch.equal(first.ids, again.ids) and torch.equal(first.labels, again.labels)
        _require(is_same, "it gives other images when called again. Seed what it draws, and leave out augmentation")
