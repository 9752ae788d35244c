"""Puts a batch job's finished output on S3, where an object can be swapped but a folder cannot."""

import os
from contextlib import suppress
from pathlib import Path

from ewabeam_jobs.formats.stores import locate, upload

# Readers pass over it, as they do over all names that begin with an underscore.
UPLOADING = "_uploading"


def upload_folder(draft: Path, url: str, earlier: list[str]) -> None:
    """No `earlier` part is touched before all the new ones have arrived."""
    store, root = locate(url)
    names = sorted(os.listdir(draft))
    parts = [name for name in names if not name.startswith("_")]
    detour = f"{UPLOADING}/" if len(parts) > 1 else ""
    for name in names:
        upload(draft / name, f"{url}/{detour if name in parts else ''}{name}")
    for name in parts if detour else ():
        store.copy_file(f"{root}/{detour}{name}", f"{root}/{name}")
    for name in set(earlier) - {*names, UPLOADING}:
        store.delete_file(f"{root}/{name}")
    if detour or UPLOADING in earlier:
        with suppress(FileNotFoundError):
            store.delete_dir(f"{root}/{UPLOADING}")
