"""Triggers and models that come with a spec, in the folder that its `trained` names, so that nobody trains them again.

A file's name ends in a digest of the training images, the options and the seed, so it stands in only for those.
"""

import gzip
import json
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from orchestrator.context import Context
from orchestrator.graph import Graph, Job
from orchestrator.keys import Key
from orchestrator.storage.digests import Stamped
from orchestrator.storage.store import Artifact, Stored
from workers.disk_use import DiskUse
from workers.errors import InputError
from workers.files import drafting
from workers.fingerprints import content_key
from workers.options import Options

SUFFIX = ".safetensors.gz"
METADATA = "metadata"
"""The tensor that holds an artifact's metadata, as JSON."""
DIGITS = 16


def _digest(name: str) -> str:
    return name.removesuffix(SUFFIX)[-DIGITS:]


def file_name(graph: Graph, title: str, options: Options, *made_from: object) -> str:
    """`precision` is left out: it is the arithmetic of whoever evaluates the result."""
    digest = content_key(graph.keying.describe(options, ("precision",)), *made_from)[:DIGITS]
    return f"{re.sub(r'[^a-z0-9_.-]+', '_', title)}-{digest}{SUFFIX}"


def files_in(folders: Iterable[Path]) -> dict[str, Path]:
    return {_digest(file.name): file for folder in folders for file in sorted(folder.glob(f"*{SUFFIX}"))}


@dataclass(frozen=True)
class ImportShipped(Job):
    file: Stamped
    digest: str

    def run(self, context: Context) -> Artifact:
        (file,) = self.file.files
        try:
            tensors = load(gzip.decompress(file.read_bytes()))
            metadata = json.loads(tensors.pop(METADATA).numpy().tobytes())
        except (gzip.BadGzipFile, zlib.error, EOFError, SafetensorError, KeyError, ValueError) as error:
            raise InputError(f"{file} is damaged. Fetch it again, or delete it to have it trained") from error
        self.file.verify()
        tensors = {name: each.float() if each.dtype == torch.float16 else each for name, each in tensors.items()}
        return Artifact(tensors, metadata)


def find(graph: Graph, name: str) -> Path | None:
    return graph.shipped.get(_digest(name))


def imported(graph: Graph, name: str, about: str) -> Key | None:
    """The entry that a shipped file of this name becomes, if there is one."""
    if not (file := find(graph, name)):
        return None
    job = ImportShipped(Stamped.now([file]), graph.digests.of_path(file))
    return graph.add("weights", job, about, named=True, kind="prepare", reads=(), size=DiskUse(2 * file.stat().st_size))


def write(stored: Stored, file: Path, is_halved: bool) -> None:
    """With `is_halved`, floats are rounded to 16 bits, unless they would overflow."""
    tensors = dict(stored.tensors)
    for name, each in tensors.items() if is_halved else ():
        tensors[name] = each.half() if each.dtype == torch.float32 and each.half().isfinite().all() else each
    tensors[METADATA] = torch.frombuffer(bytearray(json.dumps(stored.metadata).encode()), dtype=torch.uint8)
    with drafting(file) as draft:
        draft.write_bytes(gzip.compress(save(tensors), mtime=0))
