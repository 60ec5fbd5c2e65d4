"""Sets and drafts."""

import importlib
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from . import _modules, _transformers
from ._errors import Error
from ._host import Host
from ._memory import Memory
from ._protocol import TIMEOUT, ask, checked_reply, count_in
from ._semaphore import Semaphore
from ._side import SideFiles
from ._tensor import Tensor

_SetT = TypeVar("_SetT", bound="Set")
_ModuleT = TypeVar("_ModuleT")


class _Contents(NamedTuple):
    memory: Memory
    tensors: dict[str, Tensor]
    side_files: SideFiles
    semaphores: dict[str, Semaphore]


class Set(Mapping[str, Tensor]):
    """A set's tensors by name, from :func:`attach`. As a context manager it closes itself.

    ``device`` is the daemon's name for the device that holds the memory, and ``metadata`` the
    strings that came with the set. ``ties`` maps the name of each tensor that shares another's
    memory to that one's. ``generation`` rises with each commit under the name. It is 0 for a draft
    that is not committed, and from a daemon of the first release.
    """

    def __init__(
        self, memory: Memory, layout: dict[str, Any], generation: int, pages: list[int]
    ) -> None:
        self.generation = generation
        self._socket = memory.connection.path
        self.name: str = layout["name"]
        self.device: str = layout["device"]
        self.metadata: dict[str, str] = layout.get("metadata") or {}
        tensors = {entry["name"]: Tensor(memory, entry) for entry in layout["tensors"]}
        self.ties: dict[str, str] = {
            entry["name"]: entry["tied_to"] for entry in layout["tensors"] if entry.get("tied_to")
        }
        if not all(name in tensors and name not in self.ties for name in self.ties.values()):
            raise ValueError("a tie to no tensor")
        side_files = SideFiles(memory, memory.side_address, layout.get("side_files") or [])
        semaphores = {
            name: Semaphore(name, page, memory.device.synchronize)
            for name, page in zip(layout.get("semaphores") or [], pages, strict=True)
        }
        self._open: _Contents | None = _Contents(memory, tensors, side_files, semaphores)

    @property
    def semaphores(self) -> Mapping[str, Semaphore]:
        """The set's semaphores by name. Any holder may signal them, even one that only reads."""
        return types.MappingProxyType(self._contents().semaphores)

    @property
    def side_files(self) -> Mapping[str, bytes]:
        """The small files that came with the set, by names such as ``"config.json"``."""
        return types.MappingProxyType(self._contents().side_files)

    def is_stale(self, *, timeout: float | None = TIMEOUT) -> bool:
        """Ask the daemon whether the set has lost its name, to a newer generation or to none."""
        if not self.generation:
            why = "it is a draft, or the daemon is too old"
            raise Error("unsupported", f"the set {self.name!r} has no generation: {why}")
        reply = ask(self._socket, timeout, "list")
        with checked_reply():
            current = {entry["name"]: count_in(entry, "generation") for entry in reply["sets"]}
        return current.get(self.name) != self.generation

    def to_torch(self) -> dict[str, Any]:
        """Return a PyTorch state dict that uses the set's own memory. Ties are one object."""
        from_dlpack = importlib.import_module("torch.utils.dlpack").from_dlpack
        # Bare capsules spare PyTorch a look-up of the current stream for each tensor.
        state = {name: from_dlpack(t.__dlpack__()) for name, t in self._contents().tensors.items()}
        state.update({name: state[original] for name, original in self.ties.items()})
        return state

    def load_into(self, module: _ModuleT, *, prefix: str = "", strict: bool = True) -> _ModuleT:
        """Make the set's tensors a ``torch.nn.Module``'s parameters and buffers, and return it.

        The module is best made on the meta device. It keeps its ties, and takes the set's types
        and device. Only tensors whose names start with ``prefix`` count, and unless ``strict``
        the module need not have them all. An error names all that does not fit, and leaves the
        module as it was.
        """
        _modules.fill(module, self._state(prefix), self._torch_device(), strict)
        return module

    def to_transformers(
        self, model_class: Any = None, *, subfolder: str = "", **options: Any
    ) -> Any:
        """Return a model of the transformers package whose weights are the set's own memory.

        The class is the one that config.json names, unless another is given. ``subfolder``
        chooses a component of a pipeline, and ``options`` go to ``from_pretrained``. A
        RuntimeWarning names any weights that transformers has converted, and so copied.
        """
        state = self._state(f"{subfolder}." if subfolder else "")
        device = self._torch_device()
        return _transformers.model(state, device, self.side_files, subfolder, model_class, options)

    def to_tokenizer(self, *, subfolder: str = "", **options: Any) -> Any:
        """Return the side files' tokenizer. ``options`` go to ``AutoTokenizer.from_pretrained``."""
        return _transformers.tokenizer(self.side_files, subfolder, options)

    def close(self) -> None:
        """Give the set up. The mapping and the lease last while any of its tensors does."""
        self._close(None)

    def _close(self, cause: BaseException | None) -> None:
        contents, self._open = self._open, None
        for semaphore in contents.semaphores.values() if contents else ():
            semaphore._close(cause)

    def _state(self, prefix: str) -> dict[str, Any]:
        state = self.to_torch()
        return {key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)}

    def _torch_device(self) -> str:
        device = self._contents().memory.device
        return "cpu" if isinstance(device, Host) else f"cuda:{device.dlpack_device[1]}"

    def _contents(self) -> _Contents:
        if (contents := self._open) is None:
            raise Error("invalid", f"the set {self.name!r} is closed")
        return contents

    def __getitem__(self, name: str) -> Tensor:
        return self._contents().tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents().tensors)

    def __len__(self) -> int:
        return len(self._contents().tensors)

    def __enter__(self: _SetT) -> _SetT:
        return self

    def __exit__(self, kind: object, exception: BaseException | None, traceback: object) -> None:
        """Close the set. An error fails the semaphores that this process has signalled."""
        self._close(exception if isinstance(exception, Exception | KeyboardInterrupt) else None)

    def __repr__(self) -> str:
        return f"<gpuhost.{type(self).__name__} {self.name!r} on {self.device}>"


class Draft(Set):
    """A zeroed, writable set from :func:`create`, which nobody else sees until it is committed."""

    _committed = False

    def commit(self) -> None:
        """Wait for this process's work on the device, then publish the set under its name.

        An older set of that name is replaced in one step. The draft's tensors stay writable, and
        readers would see what is written to them.
        """
        memory = self._contents().memory
        if self._committed:
            raise Error("invalid", f"the draft {self.name!r} can be committed only once")
        memory.device.synchronize()
        self._committed = True  # even if no reply comes: a second request would end the lease
        with memory.connection.request("commit") as (reply, _), checked_reply():
            self.generation = count_in(reply, "generation")
