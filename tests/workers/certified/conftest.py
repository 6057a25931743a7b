import pytest
import torch
from torch import nn

from workers.images import Images
from workers.models.classifier import Classifier
from workers.models.input_format import InputFormat
from workers.models.small_field import DeclaredField

SIZE = 12


class Toys:
    """Three-class models of 12 px images. They add in float64, so that a batch's size cannot change a label."""

    class Double(nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer.double()

        def forward(self, pixels):
            return self.layer(pixels.double()).float()

    @staticmethod
    def wrap(network):
        return Classifier(network, InputFormat(SIZE, (0.5,) * 3, (0.25,) * 3)).eval()

    @classmethod
    def linear(cls, seed):
        torch.manual_seed(seed)
        layer = nn.Linear(3 * SIZE * SIZE, 3)
        nn.init.normal_(layer.weight, std=0.1)
        return cls.wrap(cls.Double(nn.Sequential(nn.Flatten(), layer)))

    @classmethod
    def local(cls, seed, size=3, stride=2, padding=0):
        torch.manual_seed(seed)
        layer = nn.Conv2d(3, 3, size, stride, padding)
        nn.init.normal_(layer.weight, std=2)
        return cls.wrap(DeclaredField(cls.Double(layer), size, stride, padding))

    @classmethod
    def plain(cls, seed):
        torch.manual_seed(seed)
        layers = nn.Conv2d(3, 4, 3, 3), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(16, 3, bias=False)
        return cls.wrap(nn.Sequential(*layers))

    @staticmethod
    def images(seed, count):
        """Noise over a flat colour, which lets some images but not all keep their label under masks."""
        generator = torch.Generator().manual_seed(seed)
        colour = torch.rand(count, 3, 1, 1, generator=generator)
        noise = torch.rand(count, 3, SIZE, SIZE, generator=generator)
        return Images.of((127 * (colour + noise)).byte(), torch.zeros(count))


@pytest.fixture(scope="session")
def toys():
    return Toys
