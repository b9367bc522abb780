"""Other limits for a part of a test."""

import contextlib

import pullback


@contextlib.contextmanager
def limited(**values):
    original, changed = pullback.limits(), pullback.limits()
    for name, value in values.items():
        setattr(changed, name, value)
    pullback.set_limits(changed)
    try:
        yield
    finally:
        pullback.set_limits(original)
