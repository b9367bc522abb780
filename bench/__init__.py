"""Pullback timed beside its peers. Run it with `./dev bench`."""
