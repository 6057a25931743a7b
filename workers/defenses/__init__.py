"""Defences. A new detector is a file here and a line in this table."""

from workers.defenses.base import Detector
from workers.defenses.patch_processing import PatchDrop, PatchProcessing, PatchShuffle

DETECTORS: dict[str, type[Detector]] = {
    "patch_drop": PatchDrop,
    "patch_shuffle": PatchShuffle,
    "patch_processing": PatchProcessing,
}
