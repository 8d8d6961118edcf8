"""Forwards the SDK's warnings to `logging`, closes the clients at exit, and disowns them after a fork."""

import atexit
import contextlib
import json
import logging
import os
import sys
import threading
import time
import traceback

from . import _helpers, _tidings

# What the native module calls. They are imported here, since exit could catch a daemon thread importing them.
CALLED_BACK = (vars(_helpers), vars(json))
LONGEST_CALLBACK = 0.5

logger = logging.getLogger("tidings")
# Of this process, once it has had a client.
_forwarders: dict[int, threading.Thread] = {}


def start() -> None:
    """Called before each connect."""
    forwarder = threading.Thread(target=_forward, name="tidings-log", daemon=True)
    if _forwarders.setdefault(os.getpid(), forwarder) is not forwarder:
        return
    # No thread starts once the interpreter is exiting. The lines are then forwarded by `_wind_up`.
    with contextlib.suppress(RuntimeError):
        forwarder.start()
    if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        # Its forked workers end without running the functions of `atexit`.
        Finalize(None, _wind_up_worker, exitpriority=-1)


def _forward() -> None:
    # At exit the forwarder is dismissed like any daemon thread, and `_wind_up` takes over.
    with contextlib.suppress(SystemExit):
        while line := _tidings.next_log().wait():
            logger.log(line[0], "%s", line[1])


def _wind_up() -> None:
    if forwarder := _forwarders.get(os.getpid()):
        _tidings.wind_up().wait()
        _forward()
        if forwarder.is_alive():
            forwarder.join()
        _outwait_callbacks()


def _outwait_callbacks() -> None:
    """The process would abort if the interpreter killed a daemon thread in a function that Rust has called."""
    deadline = time.monotonic() + LONGEST_CALLBACK
    while time.monotonic() < deadline:
        frames = (frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top))
        if not any(frame.f_globals is module for frame in frames for module in CALLED_BACK):
            return
        time.sleep(0.001)


def _wind_up_worker() -> None:
    # This runs before the worker waits for its other threads, which may still need their clients.
    if all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate()):
        _wind_up()


atexit.register(_wind_up)
os.register_at_fork(after_in_child=_tidings.forked)
