from unittest.mock import Mock

import pytest
import torch

from detector.device import AdaptiveBatchSize, get_compute_dtype


@pytest.mark.parametrize(("has_bfloat16", "expected_dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_cpu_uses_bfloat16_only_with_native_support(monkeypatch, trainer, has_bfloat16, expected_dtype):
    capabilities = {**torch.cpu.get_capabilities(), "avx512_bf16": has_bfloat16, "amx_tile": False}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert get_compute_dtype(torch.device("cpu")) == expected_dtype
    assert trainer.step().isfinite()


def test_out_of_memory_at_batch_size_one_is_raised():
    with pytest.raises(torch.OutOfMemoryError):
        AdaptiveBatchSize(4).run_with_retry(Mock(side_effect=torch.OutOfMemoryError))
