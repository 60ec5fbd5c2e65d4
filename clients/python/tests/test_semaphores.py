"""A set's semaphores, between this process and others."""

import ctypes
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from conftest import TIMEOUT, Daemon, run_python

import gpuhost


def camera() -> gpuhost.Draft:
    draft = gpuhost.create(
        "camera",
        {"ring": ("int32", (3, 64))},
        side_files={"a": b"side"},
        semaphores=["ready", "free"],
    )
    draft.commit()
    return draft


def test_frames_arrive_in_order(daemon: Daemon) -> None:
    worker = """
        import gpuhost, numpy
        with gpuhost.attach("camera") as camera:
            assert camera.side_files["a"] == b"side"
            ring = numpy.asarray(camera["ring"])
            for n in range(1, 501):
                camera.semaphores["ready"].wait(n)
                assert (ring[n % 3] == n).all(), n
                camera.semaphores["free"].signal(n)
    """
    with camera() as draft, ThreadPoolExecutor() as pool:
        done = pool.submit(run_python, worker)
        ring, free = numpy.asarray(draft["ring"]), draft.semaphores["free"]
        for n in range(1, 501):
            free.wait(max(n - 3, 0), TIMEOUT)
            ring[n % 3] = n
            draft.semaphores["ready"].signal(n)
        assert done.result().returncode == 0, done.result().stderr
        assert free.value == 500
        with pytest.raises(TimeoutError, match="at 500, not 501"):
            free.wait(501, 0.05)  # A worker that left in good order fails nothing.


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("os.kill(os.getpid(), 9)", "ended without closing it"),
        ("raise ValueError('a bad frame')", "a bad frame"),
        ("free.fail('enough\\x1b')", "enough\ufffd"),
        ("free.fail(OSError('no camera'))", "OSError.*no camera"),
    ],
)
def test_the_end_of_a_worker_ends_the_wait(daemon: Daemon, ending: str, reason: str) -> None:
    with camera() as draft:
        run_python(f"""
            import gpuhost, os
            with gpuhost.attach("camera") as camera:
                free = camera.semaphores["free"]
                free.signal(1)
                {ending}
        """)
        with pytest.raises(gpuhost.SemaphoreError, match=f"stopped at 1: .*{reason}"):
            draft.semaphores["free"].wait(2, TIMEOUT)
        draft.semaphores["free"].wait(1)
        draft.semaphores["ready"].signal(1)


def test_a_forked_child_does_not_hide_a_death(daemon: Daemon) -> None:
    with camera() as draft:
        worker = run_python("""
            import gpuhost, os, time
            camera = gpuhost.attach("camera")
            camera.semaphores["free"].signal(0)
            if child := os.fork():
                print(child, flush=True)
                os._exit(0)
            os.closerange(1, 3)
            time.sleep(300)
        """)
        try:
            with pytest.raises(gpuhost.SemaphoreError, match="ended without closing"):
                draft.semaphores["free"].wait(1, TIMEOUT)
        finally:
            os.kill(int(worker.stdout), signal.SIGKILL)


def test_a_counter_that_goes_back_fails(daemon: Daemon) -> None:
    with camera() as draft:
        ready = draft.semaphores["ready"]
        ready.signal(5)
        assert ready.value == 5
        ctypes.c_uint64.from_address(ready._page.address).value = 4
        with pytest.raises(gpuhost.SemaphoreError, match="went from 5 to 4"):
            ready.wait(6, TIMEOUT)


def test_misuse(daemon: Daemon) -> None:
    for names, words in (("ready", "list of names"), (["a", "a"], "two"), ([1], "strings")):
        with pytest.raises(gpuhost.Error, match=words):
            gpuhost.create("x", {}, semaphores=names)
    with camera() as draft:
        ready = draft.semaphores["ready"]
        ready.signal(2)
        for value, words in ((1, "is at 2"), (-1, "from 0"), (1 << 62, "below")):
            with pytest.raises(gpuhost.Error, match=words):
                ready.signal(value)
    with pytest.raises(gpuhost.Error, match="closed"):
        ready.wait(3)
