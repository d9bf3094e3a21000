import itertools

import pytest
import torch

from detector.attention_ops import full_attention
from detector.model.attention import row_column_attention


def test_full_attention_in_bfloat16_matches_float32():
    inputs = torch.randn(3, 2, 3, 1000, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    torch.testing.assert_close(full_attention(*inputs).float(), full_attention(*inputs.float()), atol=0.02, rtol=0)


@pytest.mark.parametrize(("height", "width"), [(3, 5), (5, 3)])
def test_row_column_attention_matches_formula(height, width):
    torch.manual_seed(0)
    x_queries, y_queries, column_keys, row_keys = (
        torch.randn(2, 2, length, 4).double() for length in (7, 7, width, height)
    )
    values = torch.randn(2, 2, height, width, 4).double()
    column_weights = (x_queries @ column_keys.mT / 2).softmax(-1)
    row_weights = (y_queries @ row_keys.mT / 2).softmax(-1)
    expected = sum(
        (row_weights[..., y] * column_weights[..., x])[..., None] * values[:, :, None, y, x]
        for y, x in itertools.product(range(height), range(width))
    )
    torch.testing.assert_close(row_column_attention(x_queries, y_queries, column_keys, row_keys, values), expected)
