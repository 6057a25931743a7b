"""Bring a stored guard up to this release.

A guard holds the scores of its clean images, and not the images. So it can never take up a better score: each step
gives it the options under which today's detector computes the score that it was calibrated with.

To change a detector, raise its `version`, keep the old score behind an option, and add a step for the old version.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from workers.defenses import DETECTORS

Groups = dict[str, dict[str, Tensor]]


@dataclass
class StoredGuard:
    """What a step edits in place."""

    options: dict[str, Any]
    trials: dict[str, int]
    probes: list[list[Any]]
    """Each probe's class name, version and options. `Guard.load` compares them, and `trials`, with the detector's."""
    groups: Groups

    def revise_probe(self, name: str, version: int, **options: Any) -> None:
        """The old probe's record is now that of this version, with these further options."""
        self.probes = [[name, version, probe[2] | options] if probe[0] == name else probe for probe in self.probes]


def _strip_1(guard: StoredGuard) -> None:
    guard.options["saturate"] = True
    guard.revise_probe("Overlay", 2, saturate=True)


def _ibd_psc_1(guard: StoredGuard) -> None:
    layers = {"layer_order": "declared", "extra_layers": 0}
    guard.options |= layers | {"log_odds": False}
    guard.revise_probe("AmplifyNorms", 2, **layers)
    guard.groups["probe 0"]["factor"] = guard.groups["probe 0"]["factor"].float()


def _mahalanobis_1(guard: StoredGuard) -> None:
    guard.options["layers"] = 1


def _fused_3(guard: StoredGuard) -> None:
    guard.options |= {"twin_epochs": 0, "jitters": 0}


STEPS: dict[tuple[str, int], Callable[[StoredGuard], None]] = {
    ("strip", 1): _strip_1,
    ("ibd_psc", 1): _ibd_psc_1,
    ("mahalanobis", 1): _mahalanobis_1,
    ("fused", 3): _fused_3,
}
"""Each leads from that version of the detector to the next."""


def migrate(settings: dict[str, Any], groups: Groups) -> tuple[dict[str, Any], Groups]:
    name, (version, trials, probes, *code) = settings["detector"], json.loads(settings["method"])
    guard = StoredGuard(dict(settings["options"]), trials, probes, groups)
    if settings["format_version"] == 1 and name in DETECTORS and "ties" in DETECTORS[name].model_fields:
        guard.options["ties"] = "conservative"
    while step := STEPS.get((name, version)):
        step(guard)
        version += 1
    method = json.dumps([version, guard.trials, guard.probes, *code])
    return settings | {"options": guard.options, "method": method}, guard.groups
