"""Remove from a store what no run uses."""

import json
import time

from pyarrow import fs

from orchestrator.results.folder import RunFolder
from orchestrator.storage.layout import ENTRY_SUFFIX, STORE_NAME, StoreLayout
from orchestrator.storage.leases import LIFE_SECONDS, Lease, live_claims
from orchestrator.storage.location import PARTIAL_SUFFIX, Location
from workers.errors import InputError

PATIENCE_SECONDS = 20


def _keys_of_runs(folder: Location) -> set[str]:
    """Runs are found at any depth, so that tidying them into subfolders loses nothing."""
    run = RunFolder(folder)
    if run.keys_file.exists():
        run.manifest()
        try:
            return set(json.loads(run.keys_file.read()))
        except ValueError as error:
            raise InputError(f"{run.keys_file} is damaged, so what that run uses is unknown; run it again") from error
    inner = [info.base_name for info in folder.children() if not info.is_file and info.base_name != STORE_NAME]
    return set().union(*(_keys_of_runs(folder / name) for name in inner))


def _keys_being_written(store: StoreLayout) -> set[str]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while None in (claims := live_claims(store, "run")):
        if time.monotonic() > deadline:
            raise InputError(
                f"a run is planning or searching in this store, so nothing was removed. If it was killed, its hold "
                f"ends within {LIFE_SECONDS // 60} minutes"
            )
        time.sleep(0.5)
    return {key for claim in claims for key in claim or ()}


def _garbage(store: StoreLayout, being_written: set[str]) -> list[fs.FileInfo]:
    used, stored = _keys_of_runs(store.results), store.stored_keys()
    garbage = []
    for folder, wanted in ((store.entries, used), (store.checkpoints, used - stored)):
        for info in folder.children():
            key, is_ours, _ = info.base_name.lstrip(".").partition(ENTRY_SUFFIX)
            is_partial = info.base_name.endswith(PARTIAL_SUFFIX)
            if is_ours and key not in being_written and (is_partial or key not in wanted):
                garbage.append(info)
    return garbage + [info for info in store.leases.children() if time.time() - info.mtime_ns / 1e9 > LIFE_SECONDS]


def collect_garbage(store: StoreLayout, dry_run: bool = False) -> list[fs.FileInfo]:
    if not store.marker.exists():
        raise InputError(f"{store.results} holds no store")
    store.check()
    while True:
        being_written = _keys_being_written(store)
        lease = Lease(store, "gc")
        lease.acquire()
        try:
            # A run that began just now is waiting for this lease, so give way to it and start over.
            if None in (claims := live_claims(store, "run")):
                continue
            garbage = _garbage(store, being_written.union(*filter(None, claims)))
            for info in [] if dry_run else garbage:
                Location(store.root.filesystem, info.path).delete()
            return garbage
        finally:
            lease.release()
