"""Training-set cleansers. A new one is a file here and a line in this table."""

from workers.cleansers.base import Cleanser
from workers.cleansers.fused import FusedCleanser

CLEANSERS: dict[str, type[Cleanser]] = {
    "fused": FusedCleanser,
}
