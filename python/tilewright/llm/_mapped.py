"""A memory map that keeps no file open. Python's keeps one until 3.13, and shards are many."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from ctypes import c_int, c_long, c_size_t, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, c_long)
_libc.mmap.restype = c_void_p
_libc.munmap.argtypes = (c_void_p, c_size_t)
_libc.madvise.argtypes = (c_void_p, c_size_t, c_int)
_MAP_FAILED = c_void_p(-1).value


class _Pages:
    """Mapped for as long as an array views them."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, True),  # read-only
        }
        # Not at exit, when another thread or handler may still read them.
        weakref.finalize(self, _libc.munmap, address, size).atexit = False


def map_file(path: Path) -> NDArray[np.uint8]:
    """The bytes of a file that is not empty, read-only."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if address == _MAP_FAILED:
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code), str(path))
    return np.asarray(_Pages(address, size))


def release_pages(part: NDArray[np.uint8]) -> None:
    """Takes part of a map out of the resident set. It is read again if it is touched."""
    before = part.ctypes.data % mmap.PAGESIZE
    _libc.madvise(part.ctypes.data - before, before + part.size, mmap.MADV_DONTNEED)
