"""These tests take sluice_gdn as it is installed. For the checkout's copy instead:

PYTHONPATH=python SLUICE_GDN_LIBRARY=build/lib/libgdn.so pytest tests/python
"""

import pytest
import torch


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
