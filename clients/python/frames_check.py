"""Has a PyTorch worker read 1,000 numbered frames from a Vulkan kernel, and check every pixel.

    python frames_check.py bin/gpuhost bin/camera

The frames are 4K and on an NVIDIA GPU. With --cpu they are small and in host memory, which
lavapipe can draw into. It then kills a second producer, whose death must end the worker's wait.
"""

import argparse
import contextlib
import importlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent / "src"))
import gpuhost

FRAMES = 1000
PATIENCE = 20.0


@contextlib.contextmanager
def running(*command: str) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


def read(camera: gpuhost.Set, count: int) -> str:
    """Check some frames in order, and return their device."""
    torch = importlib.import_module("torch")
    ring: list[Any] = [frame.view(-1) for frame in camera.to_torch().values()]
    indices = torch.arange(len(ring[0]), dtype=torch.int32, device=ring[0].device)
    ready, free = camera.semaphores["ready"], camera.semaphores["free"]
    for n in range(1, count + 1):
        ready.wait(n, PATIENCE)
        if n == 1:
            ready.wait(len(ring), PATIENCE)
            time.sleep(0.1)
            if ready.value != len(ring):
                raise SystemExit(f"frame {ready.value} was drawn before the first had been read")
        numbers = ring[n % len(ring)] - indices
        if wrong := int((numbers != n).sum()):
            found = f"{int(numbers.min())} to {int(numbers.max())}"
            raise SystemExit(f"{wrong} pixels of frame {n} are wrong; they are of frames {found}")
        free.signal(n)
    return str(ring[0].device)


def check(producer: list[str]) -> None:
    with running(*producer) as process, gpuhost.attach("camera", wait=True) as camera:
        start = time.perf_counter()
        device = read(camera, FRAMES)
        seconds = time.perf_counter() - start
        if process.wait(PATIENCE):
            raise SystemExit(f"the producer ended with {process.returncode}")
        print(f"{FRAMES} frames of {camera['0'].shape} in order on {device}, in {seconds:.2f} s")
        first = camera.generation

    with running(*producer) as process, gpuhost.attach("camera", wait=True, after=first) as camera:
        read(camera, 5)
        process.kill()
        try:
            camera.semaphores["ready"].wait(FRAMES, PATIENCE)
        except gpuhost.SemaphoreError as e:
            print(f"after the producer was killed: {e}")
        else:
            raise SystemExit("a killed producer gave all its frames")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuhost")
    parser.add_argument("camera")
    parser.add_argument("--cpu", action="store_true")
    args = parser.parse_args()
    small = ["-memory", "cpu", "-width", "64", "-height", "36"] if args.cpu else []
    importlib.import_module("torch")  # which is slow, and so comes before anything waits
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPUHOST_SOCKET"] = os.path.join(folder, "socket")
        with running(args.gpuhost, "serve", "--log-level", "warn"):
            deadline = time.monotonic() + PATIENCE
            while not os.path.exists(os.environ["GPUHOST_SOCKET"]) and time.monotonic() < deadline:
                time.sleep(0.01)
            gpuhost.list_sets()
            check([args.camera, "-frames", str(FRAMES), *small])


if __name__ == "__main__":
    main()
