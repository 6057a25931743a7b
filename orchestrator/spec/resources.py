"""The `resources` section: how tasks run. None of it enters a content key."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from orchestrator.spec.document import Node
from orchestrator.spec.entries import read_options
from workers.options import Options

KINDS = ("prepare", "train", "score", "certify")
MAX_CPUS = 4096
LEAST_GPU_SHARE = 0.001


class Resources(Options):
    gpus: Annotated[float, Field(ge=0, le=1024)] | None = None
    """GPUs reserved for each task; by default one for tasks that run a model, if the cluster has or can add any."""
    cpus: Annotated[int, Field(ge=1, le=MAX_CPUS)] | None = None
    """Cores, and so threads, for each task; by default one, or the cores shared among the spec's few trainings."""
    ranks: Annotated[int, Field(ge=1, le=256)] | None = None
    """Processes that share each training, and its cores; by default one for each of its GPUs."""
    memory_gb: Annotated[float, Field(gt=0, le=1_000_000)] | None = None
    """Memory reserved for each task, to keep too many from sharing a node."""
    batch_size: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Images in an inference batch; by default what suits the device and the image size."""
    shard_size: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """Images in a scoring task; by default an eighth of the set, from 250 to 5,000, or fewer for costly probes."""
    compile: bool = False
    """Run the model through `torch.compile`. It needs a C++ compiler, and costs each worker up to minutes."""
    checkpoint_seconds: Annotated[float, Field(ge=0, le=10**9)] = 60
    """Time between a training's checkpoints."""

    @model_validator(mode="after")
    def _whole_or_part(self) -> Self:
        if self.gpus and not (self.gpus.is_integer() or LEAST_GPU_SHARE <= self.gpus < 1):
            raise ValueError(f"gpus must be a whole number, or a fraction below 1 of at least {LEAST_GPU_SHARE}")
        return self


def read_resources(node: Node) -> dict[str, Resources]:
    kinds = node.mapping("resources", KINDS)
    for kind, values in kinds.items():
        if kind != "train" and (ranks := values.mapping(kind).get("ranks")):
            raise ranks.error("only `train` can have ranks")
    return {kind: read_options(Resources, values, f"the resources of {kind}") for kind, values in kinds.items()}
