import pytest
from devices import device, real_hardware  # noqa: F401 (pytest finds fixtures here)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """NVRTC gets the kernels that the other tests have run, so its tests come last."""
    items.sort(key=lambda item: item.path.name == "test_nvrtc.py")
