"""Runs a function in a child process that stops before and after each of its system calls."""

import ctypes
import os
import signal
import traceback

import pytest

LIBC = ctypes.CDLL(None, use_errno=True)
LIBC.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
TRACE_ME, TO_NEXT_CALL = 0, 24
REFUSED = 77


def stops_of(work):
    """Yields 0, 1, 2... while the child stands still. Closing the generator kills the child."""
    child = os.fork()
    if child == 0:
        try:
            if LIBC.ptrace(TRACE_ME, 0, None, None) != 0:
                os._exit(REFUSED)
            signal.raise_signal(signal.SIGSTOP)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    count, status = 0, os.waitpid(child, 0)[1]
    try:
        while os.WIFSTOPPED(status):
            assert os.WSTOPSIG(status) in (signal.SIGSTOP, signal.SIGTRAP), "the child crashed"
            yield count
            LIBC.ptrace(TO_NEXT_CALL, child, None, None)
            count, status = count + 1, os.waitpid(child, 0)[1]
    finally:
        if os.WIFSTOPPED(status):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    if os.waitstatus_to_exitcode(status) == REFUSED:
        pytest.skip("this system does not allow ptrace")
    assert status == 0, "the child failed"
