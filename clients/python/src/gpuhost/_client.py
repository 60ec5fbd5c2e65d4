"""The requests."""

import math
import operator
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from . import _dlpack, _lease
from ._errors import Error, NotFoundError
from ._memory import Memory
from ._protocol import TIMEOUT, Connection, Path, ask, checked_reply, count_in
from ._set import Draft, Set

_SetT = TypeVar("_SetT", bound=Set)
_WAIT_INTERVAL = 0.025


class _Row(NamedTuple):
    name: str
    device: str
    bytes: int
    tensors: int
    leases: int


class SetInfo(_Row):
    """A published set: its tensors' size and count, and how many leases there are on it.

    ``generation`` and ``older_leases``, the leases on sets that had the name before, are
    attributes only. As a tuple it has five items.
    """

    generation: int = 0
    older_leases: int = 0


def attach(
    name: str,
    *,
    writable: bool = False,
    wait: bool = False,
    after: int = 0,
    socket: Path | None = None,
    timeout: float | None = TIMEOUT,
) -> Set:
    """Map the set that has a name now. It stays as it is if the name is removed or replaced.

    ``after`` passes over the generations up to that one, as if no set had the name. With ``wait``
    the call waits for a daemon and for the name, for ``timeout`` seconds or with None for ever.
    """
    if not isinstance(wait, bool):
        raise Error("invalid", f"wait is True or False, not {wait!r}; timeout gives the seconds")
    fields = {
        "name": name,
        "want_side_files": True,
        "want_semaphores": True,
        "after": operator.index(after),
    }

    def once(seconds: float | None) -> Set:
        return _open(Set, Connection(socket, seconds), "attach", writable, **fields)

    found = _await(once, timeout) if wait else once(timeout)
    if after and not found.generation:
        found.close()
        raise Error("unsupported", "the daemon is too old to have generations")
    return found


def create(
    name: str,
    tensors: Mapping[str, tuple[object, Iterable[int]]],
    *,
    device: str | None = None,
    metadata: Mapping[str, str] | None = None,
    ties: Mapping[str, str] | None = None,
    side_files: Mapping[str, bytes] | None = None,
    semaphores: Iterable[str] = (),
    socket: Path | None = None,
    timeout: float | None = TIMEOUT,
) -> Draft:
    """Have the daemon allocate a set, to be filled and committed.

    ``tensors`` gives each name a dtype and a shape. A dtype is a name such as ``"float32"``, a
    type such as ``numpy.float32``, or the ``dtype`` of an array or a tensor. ``device`` is the
    daemon's name for one, such as ``"cuda:0"``; by default the daemon chooses. ``ties`` gives
    further names, each for the memory of one of ``tensors``. ``side_files`` are small files to
    keep with the set, by relative paths such as ``"config.json"``. ``semaphores`` names counters
    that start at 0.
    """
    if isinstance(semaphores, str):
        raise Error("invalid", f"semaphores is a list of names, not {semaphores!r}")
    semaphores = list(semaphores)
    ties, metadata, files = dict(ties or {}), dict(metadata or {}), dict(side_files or {})
    entries = {
        key: {
            "name": key,
            "dtype": _dtype_name(dtype),
            "shape": [operator.index(n) for n in shape],
        }
        for key, (dtype, shape) in tensors.items()
    }
    for key, original in ties.items():
        if original not in tensors or key in tensors:
            raise Error("invalid", f"a tie needs a new name and a tensor's: {key!r}, {original!r}")
        entries[key] = {**entries[original], "name": key, "tied_to": original}
    # JSON would turn a key of 1 into "1", and None into an empty string.
    for text in (*entries, *files, *semaphores, *metadata, *metadata.values()):
        if not isinstance(text, str):
            raise Error("invalid", f"names and metadata are strings, but {text!r} is not")
    for key, content in files.items():
        if not isinstance(content, bytes):
            raise Error("invalid", f"side files are bytes, but {key!r} is not")
    fields = {
        "name": name,
        "device": device,
        "tensors": list(entries.values()),
        "metadata": metadata,
        "side_files": [{"name": key, "size": len(content)} for key, content in files.items()],
        "semaphores": semaphores,
    }
    draft = _open(Draft, Connection(socket, timeout), "create", True, **fields)
    if draft.ties != ties or list(draft.side_files) != list(files):
        draft.close()
        raise Error("unsupported", "the daemon is too old to keep ties and side files")
    if list(draft.semaphores) != semaphores:
        draft.close()
        raise Error("unsupported", "the daemon is too old to keep semaphores")
    draft._contents().side_files.write(files)
    return draft


def remove(name: str, *, socket: Path | None = None, timeout: float | None = TIMEOUT) -> None:
    """Remove a name. The memory is freed once its last reader has left."""
    ask(socket, timeout, "remove", name=name)


def list_sets(*, socket: Path | None = None, timeout: float | None = TIMEOUT) -> list[SetInfo]:
    """Return the published sets, by name."""
    reply = ask(socket, timeout, "list")
    with checked_reply():
        return [_set_info(entry) for entry in reply["sets"]]


def collect() -> None:
    """Unmap now the sets that nothing uses any more.

    Otherwise a thread does so within about 0.1 s. Unmapping GPU memory waits for the device,
    which would spoil the capture of a CUDA graph, so call this before one.
    """
    _dlpack.sweep()
    _lease.close_answered()


def _dtype_name(dtype: object) -> str:
    if isinstance(dtype, type) and (numpy := sys.modules.get("numpy")):
        try:
            dtype = numpy.dtype(dtype)
        except TypeError as e:
            raise Error("invalid", f"{dtype} is not a type of element: {e}") from e
    return str(dtype).removeprefix("torch.")


def _set_info(entry: dict[str, Any]) -> SetInfo:
    info = SetInfo(*(entry[field] for field in SetInfo._fields))
    info.generation = count_in(entry, "generation")
    info.older_leases = count_in(entry, "older_leases")
    return info


def _await(once: Callable[[float | None], Set], timeout: float | None) -> Set:
    """Repeat an attach for as long as there is no daemon, or no such set."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while True:
        try:
            # Even the last attempt has time for an answer, which says what is lacking.
            return once(None if timeout is None else max(deadline - time.monotonic(), 1.0))
        except Error as e:
            no_daemon = (FileNotFoundError, ConnectionError, BlockingIOError)
            lacking = isinstance(e, NotFoundError) or isinstance(e.__cause__, no_daemon)
            if not lacking or time.monotonic() >= deadline:
                raise
        time.sleep(_WAIT_INTERVAL)


def _open(
    kind: type[_SetT], connection: Connection, op: str, writable: bool, **fields: Any
) -> _SetT:
    try:
        with connection.request(op, writable=writable, **fields) as (reply, fds), checked_reply():
            layout, generation = reply["set"], count_in(reply, "generation")
            first_page = max(len(fds) - len(layout.get("semaphores") or []), 0)
            memory = Memory(connection, layout, fds[:first_page], writable)
            return kind(memory, layout, generation, fds[first_page:])
    except BaseException:
        connection.close()
        raise
