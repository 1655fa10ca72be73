"""Carries changes over to the files as they are now, keeping whatever else was done to them."""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from anyio import to_thread
from msgspec import Struct
from msgspec.structs import replace

from agentd import disk
from agentd.session.snapshot_store import explained
from agentd.session.snapshots import Change, Snapshots, Version

_LINK = "120000"


class Plan(Struct, frozen=True):
    """Each change starts from the snapshot `now`, so all that it replaces is stored.

    A `conflict` would overwrite other work. A `blocked` path holds something that no snapshot covers.
    """

    now: str
    clean: list[Change]
    conflicts: list[Change]
    blocked: list[str]


def net(changes: Iterable[Change]) -> list[Change]:
    """One change a path, from its first version to its last."""
    joined: dict[str, Change] = {}
    for change in changes:
        joined[change.path] = replace(change, old=joined.get(change.path, change).old)
    return [change for change in joined.values() if change.old != change.new]


async def plan(snapshots: Snapshots, changes: Sequence[Change]) -> Plan:
    now = await snapshots.take(change.path for change in changes)
    present = await snapshots.files(now)
    blocked = {c.path for c in changes if c.path not in present and _is_file(snapshots.root, c.path)}
    steps, disputed = [], set()
    for change in changes:
        if change.path in blocked:
            continue
        path, wanted = change.path, change.new
        current = present.get(path)
        if current not in (change.old, wanted) and path not in disputed:
            if merged := await _merge(snapshots, current, change.old, wanted):
                wanted = merged
            else:
                disputed.add(path)
        steps.append(replace(change, old=current, new=wanted))
        if wanted:
            present[path] = wanted
        else:
            present.pop(path, None)
    steps = net(steps)
    clean = [step for step in steps if step.path not in disputed]
    return Plan(now, clean, [step for step in steps if step.path in disputed], sorted(blocked))


async def apply(snapshots: Snapshots, changes: Sequence[Change], keep: Path) -> list[str]:
    """Returns the paths that something else is in the way of. Emptied folders go too, up to `keep`."""
    root, written, blocked, modes = snapshots.root, {}, [], {}
    async with snapshots.store.exclusive():
        # Nothing is removed for the sake of files that cannot come back.
        await snapshots.store.check(change.new.blob for change in changes if change.new)
        for change in changes:
            if not change.new:
                (root / change.path).unlink(missing_ok=True)
        for folder in {(root / change.path).parent for change in changes if not change.new}:
            with suppress(OSError):
                while not keep.is_relative_to(folder):
                    folder.rmdir()
                    folder = folder.parent
        for change in changes:
            if not change.new:
                continue
            if _make_way(root, change.path):
                written[change.path] = change.new
                modes[change.path] = _permissions(root / change.path, change)
            else:
                blocked.append(change.path)
        # In place, git would remove each file before writing it, and a full disk would leave neither version.
        with TemporaryDirectory(dir=snapshots.store.folder) as ready:
            async with snapshots.staged(written) as variables:
                await snapshots.store.run("checkout-index", "--all", f"--prefix={ready}/", env=variables)
            for path, mode in modes.items():
                await to_thread.run_sync(disk.copy_over, root / path, Path(ready, path), mode)
    return blocked


async def diff(snapshots: Snapshots, changes: Sequence[Change]) -> str:
    trees = []
    for side in ({c.path: c.old for c in changes if c.old}, {c.path: c.new for c in changes if c.new}):
        async with snapshots.staged(side) as variables:
            trees.append((await snapshots.store.run("write-tree", env=variables)).decode().strip())
    return (await snapshots.store.run("diff-tree", "-p", "-M", *trees)).decode(errors="replace")


async def _merge(snapshots: Snapshots, *sides: Version | None) -> Version | None:
    """Of the current version, the one that a change starts from and the one it leads to. None on a clash."""
    files = [side for side in sides if side and side.mode != _LINK]
    if len(files) < 3:
        return None
    current, base, wanted = files
    mode = wanted.mode if current.mode == base.mode else current.mode
    if base.blob in (current.blob, wanted.blob):
        return Version(mode, wanted.blob if base.blob == current.blob else current.blob)
    with explained(), TemporaryDirectory(dir=snapshots.store.folder) as scratch:
        paths = [f"{scratch}/{number}" for number in range(3)]
        for path, side in zip(paths, files, strict=True):
            Path(path).write_bytes(await snapshots.store.run("cat-file", "blob", side.blob))
        merged = await snapshots.store.attempt("merge-file", "--stdout", *paths)
    if merged.status:
        return None
    blob = await snapshots.store.run("hash-object", "-w", "--stdin", input=merged.stdout)
    return Version(mode, blob.decode().strip())


def _is_file(root: Path, path: str) -> bool:
    """Whether anything but a folder is at the path itself, reached through no link."""
    target = root / path
    direct = os.path.realpath(target.parent) == str(target.parent)
    return direct and os.path.lexists(target) and not stat.S_ISDIR(target.lstat().st_mode)


def _make_way(root: Path, path: str) -> bool:
    """Git would remove a folder at the path, or a file or link where a folder is needed."""
    if any(_is_file(root, str(folder)) for folder in Path(path).parents[:-1]):
        return False
    if os.path.lexists(root / path) and not _is_file(root, path):
        try:
            # Only empty folders: git does not know of them.
            for folder, _, _ in os.walk(root / path, topdown=False):
                os.rmdir(folder)
        except OSError:
            return False
    return True


def _permissions(path: Path, change: Change) -> int | None:
    """Git keeps only the executable bit, and would make a private file readable by all."""
    if not change.new or change.new.mode == _LINK:
        return None
    if change.permissions is None and change.old and change.old.mode == change.new.mode:
        return stat.S_IMODE(path.lstat().st_mode)
    return change.permissions
