"""What the built-in networks for small images share. They are registered with timm, and have no published weights."""

from typing import Any

NAMES = (
    "fastnet",
    "fastnet_wide",
    "preactresnet18",
    "resnet18_cifar",
    "resnet20",
    "wrn16_1",
    "interval_cnn",
    "local_cnn",
)


def configuration(first_conv: str, classifier: str) -> dict[str, Any]:
    """With the statistics of CIFAR-10 that BackdoorBench and backdoor-toolbox use."""
    statistics = {"mean": (0.4914, 0.4822, 0.4465), "std": (0.247, 0.243, 0.261)}
    return statistics | {"input_size": (3, 32, 32), "first_conv": first_conv, "classifier": classifier}
