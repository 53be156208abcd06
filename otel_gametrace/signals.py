"""Lets a command or a worker clean up when it is told to end, as by a CI job's timeout.

A process that is killed outright leaves its temporary files, and the hidden draft beside `--out`.
Its workers end, but a custom rule may run on to its timeout, and a second replay to its end.
"""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# A process that has not ended this long after the signal is ended without further cleaning up.
CLEANUP_SECONDS = 5.0

_ENDING = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]


@contextmanager
def cleaning_up_on_signals() -> Iterator[None]:
    """Inside this block, a signal that would end the process at once raises KeyboardInterrupt.

    So child processes are stopped and temporary files are deleted, as after Ctrl-C. On its way out
    the process then dies of the signal after all, which is what the sender expects to see.
    A signal that is ignored, as under `nohup`, or that already has a handler, is left alone.
    """
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        if received:  # `timeout` signals both the process and its group.
            return
        received.append(number)
        deadline = threading.Timer(CLEANUP_SECONDS, os._exit, [128 + number])
        deadline.daemon = True
        deadline.start()
        raise KeyboardInterrupt

    def die() -> None:
        for number in received:
            _stop_resource_tracker()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    taken = [each for each in _ENDING if is_main and signal.getsignal(each) is signal.SIG_DFL]
    atexit.register(die)  # It runs after the exit handlers that the block registers.
    try:
        for each in taken:
            signal.signal(each, interrupt)
        yield
    finally:
        if not received:
            atexit.unregister(die)
            for each in taken:
                signal.signal(each, signal.SIG_DFL)


def _stop_resource_tracker() -> None:
    """`multiprocessing` starts this process with the first worker. It would briefly outlive us.

    There is no public way to wait for it, so this does nothing in a Python that lacks these names.
    """
    module = sys.modules.get("multiprocessing.resource_tracker")
    tracker = getattr(module, "_resource_tracker", None)
    if tracker is not None and getattr(tracker, "_pid", None) and hasattr(tracker, "_stop"):
        tracker._stop()
