"""The project's own lint checks, run by `./dev lint`."""
