"""A guard on disk: one safetensors file, with its settings as JSON in the header."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from workers.datasets.pictures import Frame
from workers.defenses.base import Detector
from workers.errors import InputError
from workers.guard.output import replacing
from workers.inference import Need, Probe
from workers.models.catalogue import InputFormat

FORMAT_VERSION = 1
_KEY = "patchsweep_guard"

Groups = dict[str, dict[str, Tensor]]


class Settings(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    detector: str
    options: dict[str, Any]
    method: str
    """What the detector measured and how, to notice when a release has changed it."""
    seed: int
    weights_digest: str
    input_format: InputFormat
    precision: str
    frame: Frame
    calibration_size: int
    accuracy: float | None = None
    """On the calibration images, if they had labels."""
    classes: tuple[str, ...] | None = None
    model_options: dict[str, Any] | None = None
    """How the command line builds the network."""


def all_probes(needs: Mapping[str, Need]) -> Iterator[Probe]:
    for need in needs.values():
        yield from all_probes(need.probe.needs())
        yield need.probe


def method_of(detector: Detector) -> str:
    needs = detector.needs()
    probes = [
        (type(probe).__name__, probe.version, probe.model_dump(mode="json", exclude_none=True))
        for probe in all_probes(needs)
    ]
    return json.dumps([detector.version, {name: need.trials for name, need in needs.items()}, probes])


def write_guard(path: Path, settings: Settings, groups: Groups) -> None:
    tensors = {
        f"{group}/{name}": values.cpu().clone(memory_format=torch.contiguous_format)
        for group, members in groups.items()
        for name, values in members.items()
    }
    with replacing(path) as file:
        file.write(save(tensors, {_KEY: settings.model_dump_json()}))


def read_guard(path: Path) -> tuple[Settings, Groups]:
    groups: Groups = {}
    try:
        with safe_open(path, "pt") as file:
            if (header := (file.metadata() or {}).get(_KEY)) is None:
                raise InputError(f"{path} holds tensors, but is not a guard. `patchsweep calibrate` makes one")
            if (version := json.loads(header)["format_version"]) != FORMAT_VERSION:
                raise InputError(
                    f"{path} is a guard of format {version}, and this release reads format {FORMAT_VERSION}. "
                    "Calibrate again"
                )
            for key in file.keys():  # noqa: SIM118 (not a mapping)
                group, _, name = key.partition("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        return Settings.model_validate_json(header), groups
    except (OSError, KeyError, SafetensorError, json.JSONDecodeError, ValidationError) as error:
        raise InputError(f"cannot read the guard {path}: {error}") from error
