"""Before any work on a cluster: every node must share the store, and some node must see the data."""

import socket
import uuid
from collections.abc import Sequence
from pathlib import Path

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.storage.digests import stamp
from orchestrator.storage.location import Location
from workers.errors import InputError

TIMEOUT_SECONDS = 300


@ray.remote(num_cpus=0, max_retries=0)
def _inspect_node(token: Location, reply: Location, files: Sequence[Path]) -> tuple[str, str | None, str | None]:
    """This node's name, why it cannot use the store, and its view of the files."""
    problem = None
    try:
        if token.exists():
            reply.write("")
            reply.delete()
        else:
            problem = "it does not see what the driver wrote there"
    except OSError as error:
        problem = str(error)
    return socket.gethostname(), problem, stamp(files)


def check_nodes(scratch: Location, results: Location, files: Sequence[Path]) -> list[str]:
    """Refuse a store that some node cannot use. Returns the ids of the nodes that see the driver's `files`."""
    token = scratch / f"check-{uuid.uuid4().hex}"
    token.write("")
    nodes = [node for node in ray.nodes() if node["Alive"]]
    try:
        answers = [
            _inspect_node.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(token, scratch / f"{token.name}-{node['NodeID']}", files)
            for node in nodes
        ]
        readers, expected = [], stamp(files)
        for node, answer in zip(nodes, answers, strict=True):
            try:
                name, problem, seen = ray.get(answer, timeout=TIMEOUT_SECONDS)
            except RayError as error:
                if not any(now["NodeID"] == node["NodeID"] and now["Alive"] for now in ray.nodes()):
                    continue
                raise InputError(f"node {node['NodeManagerAddress']} cannot run patchsweep: {error}") from error
            if problem:
                raise InputError(
                    f"node {name} ({node['NodeManagerAddress']}) cannot use the results folder {results}: {problem}. "
                    "Give --results a folder that all nodes share, or an s3:// or gs:// URI"
                )
            if seen == expected:
                readers.append(node["NodeID"])
        return readers
    finally:
        token.delete()
