import numpy as np
from support import needs
from support.cuda.device import ON_HARDWARE


def test_torch_compile_keeps_tensors_on_the_gpu(gpu, monkeypatch):
    torch = needs.module("torch")
    from planish.frontends.torch import backend, running

    shared, from_dlpack = [], torch.from_dlpack

    def watched(array):
        shared.append(array.__dlpack_device__())
        return from_dlpack(array) if ON_HARDWARE else torch.from_numpy(np.asarray(array))

    monkeypatch.setattr(torch, "from_dlpack", watched)
    if not ON_HARDWARE:  # a PyTorch without CUDA has only its own tensors to offer
        monkeypatch.setattr(running, "_is_on_gpu", lambda graph: True)
    torch.manual_seed(0)
    device = "cuda" if ON_HARDWARE else "cpu"
    layer, x = torch.nn.Linear(20, 9).to(device), torch.randn(20, 7, device=device).T
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(layer, backend=backend.backend)(x), layer(x))
    assert shared == [(2, 0)]
