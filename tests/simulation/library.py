"""`pathlib`, `shutil` and `os.path`, written over a node's `os` so that they see its disk.

Python's own call the real `os`. What is missing here fails, since no such path exists there.
"""

import pathlib
import posixpath
import stat
from contextlib import nullcontext, suppress
from fnmatch import fnmatchcase
from types import SimpleNamespace

from hotgraph.base.system import os

_FLAGS = {"r": 0, "w": os.O_CREAT | os.O_TRUNC, "a": os.O_CREAT | os.O_APPEND}
_FLAGS["x"] = os.O_CREAT | os.O_EXCL


def _is(kind, *, follow=True):
    def test(path):
        try:
            return kind(os.stat(path, follow_symlinks=follow).st_mode)
        except (OSError, ValueError):
            return False

    return test


exists, lexists, islink = _is(bool), _is(bool, follow=False), _is(stat.S_ISLNK, follow=False)
isdir, isfile = _is(stat.S_ISDIR), _is(stat.S_ISREG)


def samefile(one, other):
    return posixpath.samestat(os.stat(one), os.stat(other))


def walk(top):
    with suppress(OSError):
        names = os.listdir(top := os.fspath(top))
        folders = [name for name in names if isdir(posixpath.join(top, name))]
        yield top, folders, [name for name in names if name not in folders]
        for name in folders:
            yield from walk(posixpath.join(top, name))


def rmtree(folder, ignore_errors=False):
    passed_over = suppress(OSError) if ignore_errors else nullcontext()
    with passed_over:
        for path in Path(folder).iterdir():
            with passed_over:
                rmtree(path, ignore_errors) if isdir(path) else os.unlink(path)
        os.rmdir(folder)


def copyfile(source, target):
    Path(target).write_bytes(Path(source).read_bytes())
    return target


def disk_usage(path):
    disk = os.statvfs(path)
    return SimpleNamespace(total=disk.f_blocks * disk.f_frsize, free=disk.f_bavail * disk.f_frsize)


class Path(pathlib.PosixPath):
    exists, is_dir, is_file, is_symlink, samefile = exists, isdir, isfile, islink, samefile

    def stat(self, *, follow_symlinks=True):
        return os.stat(self, follow_symlinks=follow_symlinks)

    def lstat(self):
        return os.lstat(self)

    def open(self, mode="r", buffering=-1, encoding=None, errors=None, newline=None):
        access = os.O_RDWR if "+" in mode else os.O_RDONLY if "r" in mode else os.O_WRONLY
        file = os.open(self, _FLAGS[mode[0]] | access)
        return os.fdopen(file, mode, buffering, encoding, errors, newline)

    def touch(self, mode=0o666, exist_ok=True):
        os.close(os.open(self, os.O_WRONLY | _FLAGS["a" if exist_ok else "x"], mode))

    def chmod(self, mode):
        os.chmod(self, mode)

    def mkdir(self, mode=0o777, parents=False, exist_ok=False):
        if parents and not self.parent.exists():
            self.parent.mkdir(parents=True)
        if not (exist_ok and self.is_dir()):
            os.mkdir(self, mode)

    def rmdir(self):
        os.rmdir(self)

    def unlink(self, missing_ok=False):
        with suppress(FileNotFoundError) if missing_ok else nullcontext():
            os.unlink(self)

    def rename(self, target):
        os.rename(self, target)
        return Path(target)

    replace = rename

    def iterdir(self):
        return (self / name for name in os.listdir(self))

    def glob(self, pattern):
        first, _, rest = pattern.partition("/")
        for entry in os.scandir(self) if self.is_dir() else ():
            if first == "**" and entry.is_dir():
                yield from (self / entry.name).glob(pattern)
            elif first != "**" and fnmatchcase(entry.name, first):
                yield from (self / entry.name).glob(rest) if rest else [self / entry.name]
        if first == "**":
            yield from self.glob(rest)

    def rglob(self, pattern):
        return self.glob(f"**/{pattern}")
