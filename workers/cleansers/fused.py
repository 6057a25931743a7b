"""The recommended cleanser."""

from torch import Tensor

from workers.cleansers.base import Cleanser, Suspects
from workers.defenses.fused import PROBES, signs
from workers.inference import Evidence, Need

DEVIATIONS = 3.5


class FusedCleanser(Cleanser):
    """Remove the images whose signs of a trigger lie far above those of the set's bulk."""

    def probes(self) -> dict[str, Need]:
        return PROBES

    def suspects(self, evidence: Evidence, labels: Tensor) -> Suspects:
        centred = signs(evidence) - signs(evidence).median(0).values
        standard = centred / (1.4826 * centred.abs().median(0).values).clamp(min=1e-6)
        far = standard > DEVIATIONS
        reasons = {"its label rests on one small region": far[:, 0], "its label survives shuffling": far[:, 1]}
        return Suspects(standard.amax(1), far.any(1), reasons)
