from devices import device, real_hardware  # noqa: F401 (pytest finds fixtures here)
