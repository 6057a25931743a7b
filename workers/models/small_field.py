"""Networks whose logits are the mean of local logits, each of which sees a bounded part of the image."""

from abc import abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

from workers.errors import InputError


@dataclass(frozen=True)
class Span:
    """A receptive field along one axis: cell i sees at most `size` pixels, from `i * stride - padding` on."""

    size: int
    stride: int
    padding: int = 0

    def first_pixel(self, cell: int) -> int:
        """Where the field of this `cell` begins."""
        return cell * self.stride - self.padding

    def reach(self, patch_size: int) -> int:
        """The most cells that a patch of `patch_size` can touch: ceil((p + r - 1) / s)."""
        return -(-(patch_size + self.size - 1) // self.stride)


class SmallField(nn.Module):
    """A network whose logits are the mean of a map of local logits, each with a bounded receptive field."""

    field: tuple[Span, Span]
    """Down the rows and along the columns."""
    plain_pass_hook = "workers.certified.windows:plain_pass"

    @abstractmethod
    def local_logits(self, normalised: Tensor) -> Tensor:
        """The map for `normalised` images, of shape (images, classes, rows, columns)."""

    def forward(self, normalised: Tensor) -> Tensor:
        return pooled(self.local_logits(normalised))

    def window(self, patch_size: int, cells: tuple[int, ...]) -> tuple[int, int]:
        """Rows and columns of the least window that hides any patch of `patch_size`, on a map of so many `cells`."""
        return min(self.field[0].reach(patch_size), cells[0]), min(self.field[1].reach(patch_size), cells[1])


class DeclaredField(SmallField):
    """Your own module, which returns local logits of shape (images, classes, rows, columns), and its field."""

    def __init__(self, module: nn.Module, size: int, stride: int, padding: int = 0) -> None:
        """Along each axis, cell i of `module` sees at most `size` pixels, from i * `stride` - `padding` on."""
        super().__init__()
        if min(size, stride) < 1:
            raise InputError(f"a field's size and stride must be at least 1, not {size} and {stride}")
        self.module = module
        self.field = (Span(size, stride, padding),) * 2

    def local_logits(self, normalised: Tensor) -> Tensor:
        local = self.module(normalised)
        if local.ndim != 4:
            raise InputError(
                f"a module with a declared field must return (images, classes, rows, columns), not {tuple(local.shape)}"
            )
        return local


def pooled(local: Tensor) -> Tensor:
    return local.float().mean((2, 3))
