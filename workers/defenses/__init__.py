"""Defences. A new detector is a file here and a line in this table."""

from workers.defenses.base import Detector
from workers.defenses.fused import Fused
from workers.defenses.ibd_psc import IbdPsc
from workers.defenses.mahalanobis import Mahalanobis
from workers.defenses.patch_processing import PatchDrop, PatchProcessing, PatchShuffle
from workers.defenses.scale_up import ScaleUp
from workers.defenses.strip import Strip

DETECTORS: dict[str, type[Detector]] = {
    "patch_drop": PatchDrop,
    "patch_shuffle": PatchShuffle,
    "patch_processing": PatchProcessing,
    "fused": Fused,
    "strip": Strip,
    "scale_up": ScaleUp,
    "ibd_psc": IbdPsc,
    "mahalanobis": Mahalanobis,
}
