import pytest
from support import needs


@pytest.fixture(params=["cortex-m55", "cortex-m4"])
def core(request):
    """The options that compile for one processor."""
    needs.program("qemu-system-arm")
    return {"target": "cortex-m", "cpu": request.param}
