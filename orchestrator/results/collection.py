"""Remove from a store what no run uses."""

import time
from contextlib import suppress
from pathlib import Path

from pyarrow import fs

from orchestrator.results.folder import REFERENCE_NAME, RunFolder
from orchestrator.storage.checksums import DamagedFileError
from orchestrator.storage.layout import ENTRY_SUFFIX, STORE_NAME, StoreLayout
from orchestrator.storage.leases import ANY_RUN, GC, LIFE_SECONDS, Lease, live_claims
from orchestrator.storage.location import Location
from workers.errors import InputError
from workers.files import PARTIAL_SUFFIX

PATIENCE_SECONDS = 20


def _unknown(cause: str, way_out: str = "Run that spec again, or delete its folder") -> InputError:
    return InputError(f"{cause}, so what the runs use is unknown and nothing was removed. {way_out}")


def _keys_of_run(run: RunFolder, is_published: bool) -> set[str]:
    if not run.keys_file.exists():
        if run.is_run() and run.has_tables() and not is_published:
            raise _unknown(f"{run.keys_file} is missing")
        return set()
    with suppress(DamagedFileError):
        run.manifest()
    try:
        return set(run.keys())
    except DamagedFileError as error:
        raise _unknown(f"{run.keys_file} is damaged") from error


def _keys_below(folder: Location, seen: set[Path], is_published: bool) -> set[str]:
    """Runs are found at any depth, so that tidying them into subfolders loses nothing."""
    if local := folder.local_path:
        if local.resolve() in seen:
            return set()
        seen.add(local.resolve())
        if broken := [path for path in local.iterdir() if path.is_symlink() and not path.exists()]:
            raise _unknown(f"the link {broken[0]} leads nowhere", "Mount what it names, or remove it")
    inner = (_keys_below(folder / name, seen, is_published) for name in folder.folder_names())
    return _keys_of_run(RunFolder(folder), is_published).union(*inner)


def _keys_of_runs(store: StoreLayout) -> set[str]:
    results, names = store.results, store.results.folder_names()
    if STORE_NAME not in names:
        raise _unknown(f"the listing of {results} lacks even its store", "Check that you may list it")
    seen = {path.resolve() for path in (results.local_path, store.root.local_path) if path}
    if results.local_path:
        names = [path.name for path in results.local_path.iterdir() if not path.is_file()]
    used: set[str] = set()
    for name in set(names) - {STORE_NAME, "lost+found"}:
        try:
            used |= _keys_below(results / name, seen, name == REFERENCE_NAME)
        except OSError as error:
            raise _unknown(f"{results / name} cannot be read ({error})", "Repair it, or move it out") from error
    return used


def _keys_being_written(store: StoreLayout) -> set[str]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while None in (claims := live_claims(store, ANY_RUN).values()):
        if time.monotonic() > deadline:
            raise InputError(
                f"a run is planning or searching in this store, so nothing was removed. If it was killed, its hold "
                f"ends within {LIFE_SECONDS // 60} minutes"
            )
        time.sleep(0.5)
    return {key for claim in claims for key in claim or ()}


def _garbage(store: StoreLayout, being_written: set[str]) -> list[fs.FileInfo]:
    used, stored = _keys_of_runs(store), store.stored_keys()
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
        lease = Lease(store, GC)
        lease.acquire()
        try:
            # A run that began just now is waiting for this lease, so give way to it and start over.
            if None in (claims := live_claims(store, ANY_RUN).values()):
                continue
            garbage = _garbage(store, being_written.union(*filter(None, claims)))
            for info in [] if dry_run else garbage:
                Location(store.root.filesystem, info.path).delete()
            return garbage
        finally:
            lease.release()
