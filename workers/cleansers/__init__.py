"""Training-set cleansers. A new one is a file here and a line in this table."""

from workers.cleansers.base import Cleanser
from workers.cleansers.fused import FusedCleanser
from workers.cleansers.patch_processing import PatchProcessingCleanser

CLEANSERS: dict[str, type[Cleanser]] = {
    "patch_processing": PatchProcessingCleanser,
    "fused": FusedCleanser,
}
