"""Zero-copy tensors from a gpuhost daemon.

    model = gpuhost.attach("llama").to_transformers()

Each function that talks to the daemon takes ``socket``, its path, and ``timeout``, the seconds
that it may stay silent. The default path is ``$GPUHOST_SOCKET``, else
``$XDG_RUNTIME_DIR/gpuhost.sock``, else ``/run/gpuhost/gpuhost.sock``.
"""

from ._client import SetInfo, attach, collect, create, list_sets, remove
from ._errors import Error, NotFoundError, SemaphoreError
from ._publish import publish
from ._semaphore import Semaphore
from ._set import Draft, Set
from ._tensor import Tensor

__all__ = [
    "Draft",
    "Error",
    "NotFoundError",
    "Semaphore",
    "SemaphoreError",
    "Set",
    "SetInfo",
    "Tensor",
    "attach",
    "collect",
    "create",
    "list_sets",
    "publish",
    "remove",
]
