"""A node's `os`, which turns to a simulated disk for every path under `ROOT`.

A call that is missing here fails, since no such path or descriptor really exists.
"""

import errno
import functools
import io
import itertools
import os
import pathlib
import shutil
import stat
import zlib
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import inotify_simple

from hotgraph.base import system
from tests.simulation import library
from tests.simulation.disk import Inode, error

ROOT = "/sys/simulated"  # where nothing can be made by mistake
_FIRST = 1 << 24  # of our descriptors
_OWNER = os.geteuid(), os.getegid()


def like(module, **changes):
    """A stand-in for a module, with all of its other names."""
    return SimpleNamespace(**vars(module) | changes)


@functools.cache
def _status(is_folder, number, links, size, time):
    mode = stat.S_IFDIR | 0o700 if is_folder else stat.S_IFREG | 0o600
    fields = mode, number, 1, links, *_OWNER, size, *[int(time)] * 3, *[time] * 3
    return os.stat_result((*fields, *[int(time * 1e9)] * 3, 4096, -(-size // 512)))


class Open:
    """A path that has been looked up or, with an inode, an open descriptor."""

    def __init__(self, disk, path, inode=None, flags=0):
        self.disk, self.path, self.inode, self.flags, self.offset = disk, path, inode, flags, 0

    def find(self):
        return self.inode or self.disk.find(self.path)


class Syscalls:
    """Each public method stands in for the function of `os` with its name."""

    def __init__(self, disks):
        """`disks` are by the name of their folder in `ROOT`."""
        self._disks, self._open, self._descriptors = disks, {}, itertools.count(_FIRST)
        self._root = Inode(0, folder=True)

    def _ours(self, target, dir_fd=None):
        if isinstance(target, int):
            return self._open.get(target)
        target = os.fsdecode(target)
        if base := self._open.get(dir_fd):
            if base.disk:
                return Open(base.disk, [*base.path, *(n for n in target.split("/") if n != ".")])
            if target not in self._disks:
                raise error(errno.ENOENT, target)
            return Open(self._disks[target], [])
        if dir_fd is not None and target == os.path.basename(ROOT):  # reached one name at a time
            return Open(None, [], self._root)
        if target.startswith(f"{ROOT}/"):
            disk, *path = target[len(ROOT) + 1 :].rstrip("/").split("/")
            if disk not in self._disks:
                raise error(errno.ENOENT, target)
            return Open(self._disks[disk], path)
        return None

    def _either(self, name):
        real, fake = getattr(os, name), getattr(self, name)

        def call(target=".", *args, dir_fd=None, **options):
            if ours := self._ours(target, options.get("src_dir_fd", dir_fd)):
                return fake(ours, *args, **options)
            options |= {} if dir_fd is None else {"dir_fd": dir_fd}
            return real(target, *args, **options)

        return call

    def _exists(self, path):
        if not library.exists(path):
            return False
        return not ((at := self._ours(path)) and at.disk.ignores("exists", at.path))

    def _sync(self):
        """The C library's `syncfs` has refused our newest descriptor, so this stands for it."""
        folder = next(reversed(self._open.values()))
        folder.disk.syncfs(folder.path)

    def open(self, at, flags, mode=0o777):
        try:
            inode = at.find()
            if flags & os.O_CREAT and flags & os.O_EXCL:
                raise error(errno.EEXIST, "/".join(at.path))
        except FileNotFoundError:
            if not flags & os.O_CREAT:
                raise
            inode = at.disk.create(at.path, folder=False)
        if inode.is_folder and flags & os.O_ACCMODE:
            raise error(errno.EISDIR, "/".join(at.path))
        if flags & os.O_TRUNC:
            at.disk.truncate(inode, at.path, 0)
        file = Open(at.disk, at.path, inode, flags)
        file.descriptor = next(self._descriptors)
        self._open[file.descriptor] = file
        return file.descriptor

    def close(self, file):
        del self._open[file.descriptor]
        if file.flags & os.O_ACCMODE:
            with suppress(OSError):
                for watcher in file.disk.find(file.path[:-1]).watchers:
                    watcher("CLOSE_WRITE", file.path[-1])

    def pread(self, file, count, offset):
        return file.inode.data[offset : offset + count]

    def read(self, file, count):
        data = self.pread(file, count, file.offset)
        file.offset += len(data)
        return data

    def pwrite(self, file, data, offset):
        data = bytes(data)
        try:
            file.disk.write(file.inode, file.path, offset, data)
        except OSError:  # a disk that is nearly full may yet take a part
            file.disk.write(file.inode, file.path, offset, data := data[: len(data) // 2 + 1])
        if file.flags & os.O_DSYNC:
            self.fsync(file)
        return len(data)

    def write(self, file, data):
        start = len(file.inode.data) if file.flags & os.O_APPEND else file.offset
        file.offset = start + (count := self.pwrite(file, data, start))
        return count

    def lseek(self, file, offset, whence):
        starts = {os.SEEK_CUR: file.offset, os.SEEK_END: len(file.inode.data)}
        file.offset = offset + starts.get(whence, 0)  # no file has holes
        return file.offset

    def truncate(self, at, size):
        at.disk.truncate(at.find(), at.path, size)

    def fsync(self, file):
        file.disk.fsync(file.inode, file.path)

    def stat(self, at, follow_symlinks=True):
        inode = at.find()
        return _status(inode.is_folder, inode.number, inode.links, len(inode.data), inode.changed)

    def statvfs(self, at):
        return os.statvfs_result((4096, 4096, *[1 << 24] * 6, 0, 255))

    def access(self, at, mode, **_):
        with suppress(OSError):
            return bool(at.find())
        return False

    def chmod(self, at, *_, **__):
        at.find()

    def listdir(self, at):
        """In an order that means nothing, as on a real disk."""
        if not (folder := at.find()).is_folder:
            raise error(errno.ENOTDIR, "/".join(at.path))
        return sorted(folder.names, key=lambda name: zlib.crc32(os.fsencode(name)))

    def scandir(self, at):
        name = next(name for name, disk in self._disks.items() if disk is at.disk)
        folder, names = "/".join([ROOT, name, *at.path]), at.find().names
        return _Listing(_Entry(folder, n, names[n]) for n in self.listdir(at))

    def mkdir(self, at, mode=0o777):
        if not at.path:
            raise error(errno.EEXIST)
        at.disk.create(at.path, folder=True)

    def rmdir(self, at):
        at.disk.remove(at.path, folder=True)

    def unlink(self, at):
        at.disk.remove(at.path, folder=False)

    def link(self, at, target, dst_dir_fd=None, **_):
        at.disk.link(at.path, self._ours(target, dst_dir_fd).path)

    def rename(self, at, target, dst_dir_fd=None, **_):
        at.disk.rename(at.path, self._ours(target, dst_dir_fd).path)

    fstat = lstat = stat
    fchmod = chown = utime = chmod
    ftruncate, fdatasync, remove, replace = truncate, fsync, unlink, rename

    def fdopen(
        self, at, mode="r", buffering=-1, encoding=None, errors=None, newline=None, closefd=True
    ):
        access = os.O_RDWR if "+" in mode else os.O_RDONLY if "r" in mode else os.O_WRONLY
        file = _File(self, at, closefd)
        if at.inode.is_folder:
            file.close()
            raise error(errno.EISDIR, "/".join(at.path))
        if "a" in mode:
            file.seek(0, os.SEEK_END)
        if buffering:
            kinds = {os.O_RDONLY: io.BufferedReader, os.O_WRONLY: io.BufferedWriter}
            file = kinds.get(access, io.BufferedRandom)(file)
        return file if "b" in mode else io.TextIOWrapper(file, "utf-8", errors, newline)


def install(disks, path=library.Path, **process):
    """Pass these disks in at the node's seams, with any further functions of `os`."""
    calls = Syscalls(disks)
    files = {name: calls._either(name) for name in vars(Syscalls) if not name.startswith("_")}
    listdir = files["listdir"]  # and this machine's processes are no part of a story
    files["listdir"] = lambda target: [] if target == "/proc" else listdir(target)
    tests = _from_library("lexists", "isdir", "isfile", "islink", "samefile")
    paths = like(os.path, exists=calls._exists, **tests)
    system.os.use(like(os, **files, **process, path=paths, walk=library.walk, sync=calls._sync))
    system.pathlib.use(like(pathlib, Path=path))
    system.shutil.use(like(shutil, **_from_library("rmtree", "copyfile", "disk_usage")))
    system.inotify_simple.use(like(inotify_simple, INotify=lambda **_: Inotify(calls._ours)))


def uninstall():
    for module in (os, pathlib, shutil, inotify_simple):
        getattr(system, module.__name__).use(module)


def _from_library(*names):
    return {name: getattr(library, name) for name in names}


class _File(io.RawIOBase):
    def __init__(self, calls, at, owns):
        self._calls, self._at, self._owns, self.name = calls, at, owns, at.path[-1]

    def readable(self):
        return True

    writable = seekable = readable

    def fileno(self):
        return self._at.descriptor

    def readall(self):
        return self._calls.read(self._at, len(self._at.inode.data))

    def readinto(self, buffer):
        data = self._calls.read(self._at, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data):
        return self._calls.write(self._at, data)

    def seek(self, offset, whence=0):
        return self._calls.lseek(self._at, offset, whence)

    def truncate(self, size=None):
        self._calls.truncate(self._at, self._at.offset if size is None else size)

    def close(self):
        if not self.closed:
            super().close()
            if self._owns:
                self._calls.close(self._at)


class _Listing(nullcontext):
    def __init__(self, entries):
        self._entries = iter(list(entries))
        super().__init__(self)

    def __iter__(self):
        return self

    def __next__(self):
        return next(self._entries)


class _Entry:
    def __init__(self, folder, name, inode):
        self.name, self.path, self._inode = name, f"{folder}/{name}", inode

    def __fspath__(self):
        return self.path

    def is_dir(self, follow_symlinks=True):
        return self._inode.is_folder

    def is_file(self, follow_symlinks=True):
        return not self._inode.is_folder

    def is_symlink(self):
        return False

    is_junction = is_symlink

    def stat(self, follow_symlinks=True):
        return system.os.stat(self.path)


class Inotify:
    """The event loop waits on this itself, in place of a descriptor."""

    def __init__(self, ours):
        self._ours, self._watched, self.events = ours, {}, []
        self.on_event = lambda: None

    def fileno(self):
        return self

    def add_watch(self, path, mask):
        folder = self._ours(path).find()
        if not folder.is_folder:
            raise error(errno.ENOTDIR, path)

        def watcher(kind, name):
            if flag := inotify_simple.flags[kind].value & self._watched[folder]:
                self.events.append(inotify_simple.Event(folder.number, flag, 0, name))
                self.on_event()

        if folder not in self._watched:
            folder.watchers.append(watcher)
        self._watched[folder] = int(mask)
        return folder.number

    def rm_watch(self, number):
        self._watched |= {folder: 0 for folder in self._watched if folder.number == number}

    def read(self, timeout):
        events, self.events = self.events, []
        return events

    def close(self):
        self._watched = dict.fromkeys(self._watched, 0)
