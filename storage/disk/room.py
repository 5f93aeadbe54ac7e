"""Refuse work that a disk has no room for."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from ...report import NoRoomError, human_size


def require_room(what: str, needs: Mapping[Path, int]) -> None:
    """Refuse if a disk is too full. `needs` has the bytes that each path will take."""
    disks: dict[int, tuple[Path, int]] = {}
    for place, size in needs.items():
        folder = nearest_existing(place)
        _, earlier = disks.get(folder.stat().st_dev, (folder, 0))
        disks[folder.stat().st_dev] = (folder, earlier + size)
    for folder, size in disks.values():
        if size > (free := shutil.disk_usage(folder).free):
            raise NoRoomError(
                f"{what} needs {human_size(size)} ({size:,} bytes), and the disk of {folder} has "
                f"{human_size(free)} ({free:,} bytes) free.",
                "Make room, or choose another disk.",
            )


def nearest_existing(path: Path) -> Path:
    """Return a path if it exists, or else the nearest folder above it that does."""
    return next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
