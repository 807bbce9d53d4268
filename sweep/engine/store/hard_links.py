"""Undo the hard links by which earlier releases shared equal chunks between results.

Through such a link, an edit to one result also changed the others.
"""

import os
from contextlib import suppress

from sweep.engine.store import lock
from sweep.engine.store.objects import KEPT, MAPS, Store, retrying
from sweep.engine.store.records import RECORDS


def separate_hard_links(store: Store) -> None:
    """Give every result and group of maps its own files. A busy store is left for the next run."""

    def is_linked(path: str) -> bool:
        file = f"{store.url}/{path}"
        return os.access(file, os.W_OK) and retrying(os.lstat, file).st_nlink > 1

    folders = (*store.names(RECORDS), KEPT, MAPS) if store.is_local else ()
    paths = (f"{folder}/{path}" for folder in folders for path in store.sizes(folder))
    # A file may also vanish meanwhile, if another run is at work on the store.
    with suppress(lock.BusyError, OSError):
        if linked := list(filter(is_linked, paths)):
            with lock.upkeep(store):
                for path in filter(is_linked, linked):
                    store.write(path, store.read(path), durable=True)
