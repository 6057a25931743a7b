"""Leases, by which runs and `gc` keep out of each other's way on any storage.

Each side writes its own lease and only then looks for the other's, so at least one of them sees the other.
"""

import json
import threading
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from orchestrator.storage.layout import StoreLayout

RENEWAL_SECONDS = 20
LIFE_SECONDS = 300
Holder = Literal["run", "gc"]


class Lease:
    def __init__(self, store: StoreLayout, holder: Holder) -> None:
        self.file = store.leases / f"{holder}-{uuid.uuid4().hex}"
        self._keys: list[str] | None = None
        self._writing = threading.Lock()
        self._released = threading.Event()

    def acquire(self) -> None:
        self._write()
        threading.Thread(target=self._renew, daemon=True).start()

    def release(self) -> None:
        self._released.set()
        with self._writing, suppress(OSError):
            self.file.delete()

    def claim(self, keys: Iterable[str]) -> None:
        """Narrow the lease from the whole store to these keys."""
        self._keys = list(keys)
        self._write()

    def _write(self) -> None:
        with self._writing:
            if not self._released.is_set():
                self.file.write(json.dumps(self._keys))

    def _renew(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            with suppress(OSError):
                self._write()


def live_claims(store: StoreLayout, holder: Holder) -> list[list[str] | None]:
    """The keys of each live lease; None for one that holds the whole store."""
    claims = []
    for info in store.leases.children():
        if info.base_name.startswith(f"{holder}-") and time.time() - info.mtime_ns / 1e9 < LIFE_SECONDS:
            with suppress(FileNotFoundError):
                claims.append(json.loads((store.leases / info.base_name).read()))
    return claims
