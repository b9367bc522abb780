"""Peers that are threads of one process."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import pullback as pb


def on_ranks(work, count=2):
    """What `work(peers)` returns or raises on each of some threads that add up through memory."""
    barrier, arrays = threading.Barrier(count, timeout=60), [None] * count

    def run(rank):
        def add_up(array):
            arrays[rank] = array
            barrier.wait()
            total = np.sum(arrays, 0)
            barrier.wait()
            return total

        try:
            return work(pb.Peers(rank, count, add_up))
        except Exception as error:
            return error

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))
