"""What is slow to build, kept from one lab to the next."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from nova_nested.lab.layout import Lab


def folder_of(lab: Lab, name: str, recipe: bytes, make: Callable[[Lab, Path], None]) -> Path:
    folder = lab.cache / f"{name}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    if not folder.exists():
        print(f"Building {name}, which is then cached")
        for stale in lab.cache.glob(f"{name}-*"):
            shutil.rmtree(stale)
        draft = lab.cache / f"{name}-draft"
        draft.mkdir()
        make(lab, draft)
        draft.rename(folder)
    return folder
