"""Backdoor attacks. A new one is a file here and a line in this table."""

from workers.attacks.badnets import BadNets
from workers.attacks.base import NoAttack
from workers.options import Options

ATTACKS: dict[str, type[Options]] = {
    "none": NoAttack,
    "badnets": BadNets,
}
