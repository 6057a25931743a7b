"""What a benchmark is given, and what it reports."""

import math
from dataclasses import dataclass
from pathlib import Path

VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
CNN = "resnet18.a1_in1k"


@dataclass(frozen=True)
class Bench:
    scratch: Path
    data: Path
    size: float = 1.0
    pretrained: bool = True

    def images(self, count: int, least: int = 20) -> int:
        return max(least, round(count * self.size))

    def sample(self, train: int, calibration: int, test: int) -> dict[str, object]:
        """The embedded data set, as a spec names it."""
        sizes = {"train_size": train, "calibration_size": calibration, "test_size": test}
        return {"name": "sample"} | {option: self.images(count) for option, count in sizes.items()}

    def model(self, name: str, image_size: int, **options: object) -> dict[str, object]:
        return {"name": name, "pretrained": self.pretrained, "image_size": image_size} | options


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str
    note: str = ""
    least: float | None = None
    most: float | None = None

    @property
    def is_met(self) -> bool:
        return (self.least or -math.inf) <= self.value <= (self.most or math.inf)

    def __str__(self) -> str:
        number = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        bounds = [f"at {side} {bound:g}" for side, bound in (("least", self.least), ("most", self.most)) if bound]
        target = f" [{' and '.join(bounds)}: {'met' if self.is_met else 'MISSED'}]" if bounds else ""
        return f"{self.what}: {number} {self.unit}{target}" + (f" ({self.note})" if self.note else "")


def agree(holds: bool, complaint: str) -> None:
    """The speed of a different answer means nothing, so a difference ends the benchmark."""
    if not holds:
        raise SystemExit(f"The two sides disagree: {complaint}")
