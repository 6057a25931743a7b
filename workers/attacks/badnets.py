import torch
from torch import Tensor

from workers.attacks.base import Attack, Role, Trigger
from workers.randomness import Draws


class BadNets(Attack):
    """x' = x(1 - m) + pattern * m (Gu et al., 2019)."""

    size: int = 3

    def stamp(self, pixels: Tensor, trigger: Trigger, draws: Draws, role: Role) -> Tensor:
        steps = torch.arange(self.size, device=pixels.device)
        pixels[:, :, -self.size :, -self.size :] = 255.0 * ((steps[:, None] + steps + 1) % 2)
        return pixels
