"""PatchGuard++ (Xiang and Mittal, 2021), Algorithms 1 and 2."""

from torch import Tensor

from workers.certified.attack import AdaptiveAttack, PatchAttack
from workers.certified.base import ConsensusDetector, Decisions
from workers.certified.cells import check_small_field, window_centres
from workers.certified.windows import MaskedLogits, analyse
from workers.inference import Batch, Evidence, Need, Record
from workers.models.classifier import Classifier
from workers.models.options import Model
from workers.models.small_field import pooled
from workers.options import DatasetInfo
from workers.registry import register


def _label_and_dissent(model: Classifier, pixels: Tensor, patch_size: int) -> Record:
    local = model.local_logits(pixels)
    found = analyse(local, [model.small_field.window(patch_size, local.shape[2:])], model.arithmetic)
    return {"label": pooled(local).argmax(1).int(), "dissent": found["dissent"][:, 0]}


class WindowAttack(AdaptiveAttack):
    """Optimises over every window at each step. Records the `label` and its `dissent`, and so serves every tau."""

    def passes(self, trials: int) -> int:
        return trials * (self.steps + 2)

    def outcome(self, batch: Batch, pixels: Tensor) -> Record:
        return _label_and_dissent(batch.model, pixels, self.patch_size)

    def clean_views(self, batch: Batch) -> tuple[Tensor, Tensor]:
        local, network = batch.model.local_logits(batch.pixels), batch.model.small_field
        window = network.window(self.patch_size, local.shape[2:])
        masked = MaskedLogits(local)(*window)
        return masked.flatten(2), window_centres(network, window, local.shape[2:]).to(local.device)

    def attacked_views(self, batch: Batch, pixels: Tensor, step: int) -> tuple[Tensor, Tensor]:
        local = batch.model.local_logits(pixels)
        window = batch.model.small_field.window(self.patch_size, local.shape[2:])
        return pooled(local), MaskedLogits(local)(*window).flatten(2)


@register("patchguard_pp")
class PatchGuardPlusPlus(ConsensusDetector):
    """Mask each window of a small-field model's local logits, and alert when a confident one changes the label.

    The window is ceil((patch_size + field - 1) / stride) cells a side. Algorithm 2 as printed certifies a confidence
    equal to tau, on which Algorithm 1 does not alert; here it is not certified.
    """

    def analyses(self) -> dict[str, Need]:
        return {}  # The plain pass of a small-field model analyses the windows of every patch size.

    def judge(self, evidence: Evidence) -> Decisions:
        plain, column = evidence["plain"], self.patch_size - 1
        return self.decide(plain["label"][:, 0], plain["dissent"][:, 0, column], plain["support"][:, 0, column])

    def defend(self, batch: Batch, pixels: Tensor) -> Decisions:
        return self.decide(**_label_and_dissent(batch.model, pixels, self.patch_size))

    def adaptive_attack(self, steps: int) -> PatchAttack:
        return WindowAttack(patch_size=self.patch_size, steps=steps)

    def usual_passes(self, shape: tuple[int, int]) -> int:
        return 1

    def check(self, model: Model, info: DatasetInfo) -> None:
        super().check(model, info)
        check_small_field(model, self.patch_size)

    def check_classifier(self, model: Classifier) -> None:
        super().check_classifier(model)
        check_small_field(model, self.patch_size)
