"""Keeps freed memory in the process, so that each step does not fault its buffers in afresh.

By default glibc maps every large buffer when XLA asks for it and unmaps it afterwards. This is a
setting of the whole process, so commands make it and the library never does.
"""

import ctypes
import mmap
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_LARGEST_INT = 2**31 - 1


def keep_allocator_warm() -> bool:
    """Call it before JAX starts its threads. Returns False where the C library is not glibc."""
    if platform.libc_ver()[0] != "glibc":
        return False
    libc = ctypes.CDLL(None)
    settings = {_M_MMAP_MAX: 0, _M_ARENA_MAX: 1, _M_TRIM_THRESHOLD: -1}
    if not all(libc.mallopt(name, value) for name, value in settings.items()):
        return False
    _ask_for_huge_pages(libc)
    return True


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    """Marks the heap's next 2 GB, which costs nothing until they are used."""
    libc.malloc.restype = ctypes.c_void_p
    start = libc.malloc(ctypes.c_size_t(_LARGEST_INT))
    if start:
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(_LARGEST_INT), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
