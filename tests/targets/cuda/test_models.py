import numpy as np
from support import needs

import planish


def test_minilm_at_16_tokens(gpu):
    path = needs.hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 20000, (1, 16))
    feeds = {"input_ids": ids, "attention_mask": (np.arange(16) < 13)[None] * 1, "token_type_ids": ids * 0}
    got, want = (planish.compile(path, target=target)(**feeds) for target in ("cuda", "reference"))
    assert 10 * np.log10(np.sum(want**2) / np.sum((got - want) ** 2)) > 100
