"""The size of an artifact, before the network's own sizes are known."""

from typing import NamedTuple


class DiskUse(NamedTuple):
    bytes: float = 0
    models: float = 0
    """Copies of the network's weights."""
    features: float = 0
    """Vectors as long as the input of the network's last layer."""
