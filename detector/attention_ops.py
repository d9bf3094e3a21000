"""Dense attention, shared by the detectors and the pretrained models."""

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_SCORES_PER_CHUNK = 2_500_000  # attention scores that fit in a CPU's cache


def full_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Compute scaled dot-product attention. All tensors are [batch, heads, length, head_dim]."""
    if query.is_cuda or query.dtype != torch.bfloat16:
        return F.scaled_dot_product_attention(query, key, value)
    # On a CPU, torch's fused attention multiplies bfloat16 at the speed of float32. Plain matmuls are twice as fast.
    heads_per_chunk = max(1, MAX_SCORES_PER_CHUNK // (query.shape[2] * key.shape[2]))
    scaled_query = query * query.shape[-1] ** -0.5
    chunks = (tensor.flatten(0, 1).split(heads_per_chunk) for tensor in (scaled_query, key, value))
    return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in zip(*chunks, strict=True)]).view(query.shape)
