"""A set's semaphores. docs/frames.md has the layout of their page."""

import ctypes
import errno
import fcntl
import math
import operator
import os
import struct
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_long, c_uint32, c_uint64
from typing import Any

from ._errors import Error, SemaphoreError
from ._host import Host

_PAGE_SIZE = 4096
_VALUE, _FAILED, _SEATS, _EPOCH, _LENGTH, _REASON = 0, 8, 24, 136, 256, 260
_LIMIT = 1 << 62
_SEAT_COUNT = 64
_INTERVAL = 0.02  # between looks for what wakes nobody

_SYS_FUTEX = {"x86_64": 202, "aarch64": 98}.get(os.uname().machine)
_FUTEX_WAIT, _FUTEX_WAKE_OP = 0, 5
_ADD, _SET_BIT, _CLEAR_BIT = 1, 8 | 2, 8 | 3
_EVERYONE = 2**31 - 1
_OFD_SETLK, _GET_SEALS, _SEAL_SHRINK = 37, 1034, 2  # which some builds of the fcntl module lack

_syscall = ctypes.CDLL(None).syscall
_syscall.argtypes = [c_long] * 7


class _Page:
    """A mapped page, and this process's seat among those who signal it."""

    def __init__(self, fd: int) -> None:
        if _SYS_FUTEX is None:
            raise Error("unsupported", f"semaphores do not work on {os.uname().machine}")
        with ExitStack() as undo:
            try:
                sealed = fcntl.fcntl(fd, _GET_SEALS) & _SEAL_SHRINK
                self._locks = _reopen(fd)
            except OSError as e:
                code = "out_of_fds" if e.errno in (errno.EMFILE, errno.ENFILE) else "mapping"
                raise Error(code, f"cannot open a semaphore's page: {e}") from e
            undo.callback(os.close, self._locks)
            if not sealed:
                raise Error("protocol", "a semaphore's page is not sealed")
            self.address = Host().map(fd, {"allocation_size": _PAGE_SIZE}, True, undo)
            self._undo = undo.pop_all()
        self.value = c_uint64.from_address(self.address + _VALUE)
        self.failed = c_uint32.from_address(self.address + _FAILED)
        self.epoch = c_uint32.from_address(self.address + _EPOCH)
        self._length = c_uint32.from_address(self.address + _LENGTH)
        self._seats = c_uint64.from_address(self.address + _SEATS)
        self.seat: int | None = None
        self.lock = threading.RLock()  # over each change to the page and each use of the seats
        _pages.add(self)

    def _change(self, offset: int, op: int, argument: int) -> None:
        """Change a word atomically, which only the kernel can do for Python, and wake its waiters.

        No access to memory moves across this.
        """
        word = self.address + offset
        _syscall(_SYS_FUTEX, word, _FUTEX_WAKE_OP, _EVERYONE, 0, word, op << 28 | argument << 12)

    def barrier(self) -> None:
        self._change(_SEATS, _ADD, 0)

    def wake(self) -> None:
        self._change(_EPOCH, _ADD, 1)

    def sleep(self, epoch: int, seconds: float) -> None:
        limit = (c_long * 2)(0, int(seconds * 1e9))
        word = self.address + _EPOCH
        _syscall(_SYS_FUTEX, word, _FUTEX_WAIT, epoch, ctypes.addressof(limit), 0, 0)

    def reason(self) -> str:
        self.barrier()
        size = min(self._length.value, _PAGE_SIZE - _REASON)
        text = ctypes.string_at(self.address + _REASON, size).decode(errors="replace")
        return "".join(c if c.isprintable() or c in "\n\t" else "\ufffd" for c in text)

    def fail(self, reason: str) -> None:
        if not self.failed.value:
            text = reason.encode(errors="replace")[: _PAGE_SIZE - _REASON]
            ctypes.memmove(self.address + _REASON, text, len(text))
            self._length.value = len(text)
            self.barrier()
            self.failed.value = 1
            self.wake()

    def _lock_seat(self, seat: int, kind: int) -> bool:
        try:
            fcntl.fcntl(self._locks, _OFD_SETLK, struct.pack("hhqqi4x", kind, 0, seat, 1, 0))
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _is_taken(self, seat: int) -> bool:
        return bool(self._seats.value >> seat & 1)

    def take_seat(self) -> None:
        if self.seat is not None:
            return
        for seat in range(_SEAT_COUNT):
            if not self._lock_seat(seat, fcntl.F_WRLCK):
                continue
            if not self._is_taken(seat):
                self._change(_SEATS + seat // 32 * 4, _SET_BIT, seat % 32)
                self.seat = seat
                return
            self._lock_seat(seat, fcntl.F_UNLCK)  # Its holder has died.
        raise Error("limit", f"all {_SEAT_COUNT} seats for those who signal a semaphore are taken")

    def leave_seat(self) -> None:
        if (seat := self.seat) is not None:
            self.seat = None
            self._change(_SEATS + seat // 32 * 4, _CLEAR_BIT, seat % 32)
            self._lock_seat(seat, fcntl.F_UNLCK)

    def is_abandoned(self) -> bool:
        for seat in range(self._seats.value.bit_length()):
            if seat != self.seat and self._is_taken(seat) and self._lock_seat(seat, fcntl.F_RDLCK):
                dead = self._is_taken(seat)
                self._lock_seat(seat, fcntl.F_UNLCK)
                if dead:
                    return True
        return False

    def disown(self) -> None:
        """Let go of the parent's locks in a child, which would hide the parent's death."""
        own = _reopen(self._locks)
        os.dup2(own, self._locks, inheritable=False)
        os.close(own)
        self.seat, self.lock = None, threading.RLock()

    def close(self) -> None:
        _pages.discard(self)
        self.leave_seat()
        self._undo.close()


def _reopen(fd: int) -> int:
    """Return an open file of this process's own, as locks belong to that."""
    return os.open(f"/proc/self/fd/{fd}", os.O_RDWR)


def _disown_pages() -> None:
    for page in _pages.copy():
        page.disown()


_pages: set[_Page] = set()
os.register_at_fork(after_in_child=_disown_pages)


class Semaphore:
    """A rising counter that all holders of a set share, from :attr:`Set.semaphores`.

    It can fail for good, which ends the waits for values that it has not reached. That happens
    too if a program that has signalled it ends without closing the set.
    """

    def __init__(self, name: str, fd: int, synchronize: Callable[[], None]) -> None:
        self.name = name
        self._synchronize = synchronize
        self._page = _Page(fd)
        self._seen = 0
        self._failure: str | None = None
        self._closed = False
        # At exit the seat stays taken, which tells the others that nothing more will come.
        finalizer: Any = weakref.finalize(self, self._page.close)
        finalizer.atexit = False

    @property
    def value(self) -> int:
        """The counter. After a failure it is the last good value."""
        return self._read()

    def wait(self, value: int, timeout: float | None = None) -> None:
        """Block until the counter has reached a value, or raise SemaphoreError or TimeoutError."""
        value = _checked(value)
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        page, slept = self._page, False
        while True:
            epoch = page.epoch.value
            page.barrier()
            if self._read() >= value:
                page.barrier()
                return
            left = deadline - time.monotonic()
            with page.lock:
                if (slept or left <= 0) and page.is_abandoned():
                    page.fail("a program that signals it has ended without closing it")
            if self._read() >= value:
                continue
            self._raise_failure()
            if left <= 0:
                raise TimeoutError(f"the semaphore {self.name!r} is at {self._seen}, not {value}")
            page.sleep(epoch, min(left, _INTERVAL))
            slept = True

    def signal(self, value: int, *, synchronize: bool = True) -> None:
        """Raise the counter to a value. Signals from several programs must not overlap.

        It first waits for this process's work on the set's GPU, unless ``synchronize`` is false.
        """
        value = _checked(value)
        if synchronize:
            self._synchronize()
        page = self._page
        with page.lock:
            now = self._read()
            self._raise_failure()
            if value < now:
                raise Error("invalid", f"the semaphore {self.name!r} is at {now}, above {value}")
            page.take_seat()
            if value > now:
                page.barrier()
                page.value.value = value
                page.wake()

    def fail(self, reason: str | BaseException) -> None:
        """End the semaphore for all its holders. Only the first failure counts."""
        with self._page.lock:
            self._read()
            self._page.fail(reason if isinstance(reason, str) else repr(reason))

    def _read(self) -> int:
        page = self._page
        with page.lock:
            if self._closed:
                raise Error("invalid", f"the set of the semaphore {self.name!r} is closed")
            if self._failure is None:
                reason = page.reason() if page.failed.value else None
                if self._seen <= (value := page.value.value) < _LIMIT:
                    self._seen, self._failure = value, reason
                else:
                    self._failure = f"its counter went from {self._seen} to {value}"
                    page.fail(self._failure)
            return self._seen

    def _raise_failure(self) -> None:
        if self._failure is not None:
            where = f"the semaphore {self.name!r} stopped at {self._seen}"
            raise SemaphoreError("semaphore_failed", f"{where}: {self._failure}")

    def _close(self, cause: BaseException | None) -> None:
        """Leave the seat. A cause is why this process will not give the signals that it owes."""
        with self._page.lock:
            if cause is not None and self._page.seat is not None:
                self._page.fail(f"a program that signals it has failed: {cause!r}")
            self._closed = True
            self._page.leave_seat()

    def __repr__(self) -> str:
        return f"<gpuhost.Semaphore {self.name!r}>"


def _checked(value: int) -> int:
    if not 0 <= (value := operator.index(value)) < _LIMIT:
        raise Error("invalid", f"a semaphore's values are from 0 to below 2**62, not {value}")
    return value
