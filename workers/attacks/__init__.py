"""Backdoor attacks. A new one is a file here and a line in this table."""

from workers.attacks.adaptive_blend import AdaptiveBlend
from workers.attacks.badnets import BadNets
from workers.attacks.base import NoAttack
from workers.attacks.blended import Blended
from workers.attacks.refool import ReFool
from workers.attacks.sig import Sig
from workers.attacks.single_pixel import SinglePixel
from workers.attacks.wanet import WaNet
from workers.options import Options

ATTACKS: dict[str, type[Options]] = {
    "none": NoAttack,
    "badnets": BadNets,
    "single_pixel": SinglePixel,
    "blended": Blended,
    "sig": Sig,
    "refool": ReFool,
    "wanet": WaNet,
    "adaptive_blend": AdaptiveBlend,
}
