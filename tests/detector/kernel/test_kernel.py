import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from detector.kernel import deformable_attention, load_kernel
from detector.kernel.check import CASES, TOLERANCE, KernelCase
from detector.kernel.operator import native_attention
from detector.kernel.reference import reference_attention

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
SMALL_CASE = KernelCase(batch_size=2, query_count=5, head_count=2, head_dim=6, shapes=((3, 4), (2, 2)), point_count=2)
FLAT_SHAPES = [3, 4, 2, 2]

random_cases = st.builds(
    KernelCase,
    batch_size=st.integers(0, 3),
    query_count=st.integers(0, 20),
    head_count=st.integers(1, 5),
    head_dim=st.integers(1, 70),
    shapes=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=4).map(tuple),
    point_count=st.integers(1, 5),
)


@pytest.fixture(params=DEVICES, scope="module")
def device(request):
    kernel = load_kernel(request.param)
    assert kernel.is_native, kernel.description
    return torch.device(request.param)


def test_reference_matches_bilinear_formula():
    values, locations, weights, _ = SMALL_CASE.create_inputs("cpu", torch.float64, edge_cases=True)
    expected = torch.zeros(2, 5, 2, 6, dtype=torch.float64)
    for sample_index in itertools.product(*map(range, weights.shape)):
        image, query, head, level, _ = sample_index
        x, y = locations[sample_index].tolist()
        height, width = SMALL_CASE.shapes[level]
        u, v = x * width - 0.5, y * height - 0.5
        if not math.isfinite(u + v):
            continue
        for row, column in itertools.product(range(height), range(width)):
            bilinear_weight = max(0, 1 - abs(u - column)) * max(0, 1 - abs(v - row))
            cell = 12 * level + row * width + column
            expected[image, query, head] += bilinear_weight * float(weights[sample_index]) * values[image, cell, head]
    actual = reference_attention(values, SMALL_CASE.shapes, locations.double(), weights.double())
    torch.testing.assert_close(actual, expected.flatten(2))


@pytest.mark.parametrize("dtype", TOLERANCE)
@given(case=random_cases)
def test_output_and_gradients_match_float64_on_random_shapes(device, dtype, case):
    assert case.measure_error(device, dtype) <= TOLERANCE[dtype]


@pytest.mark.parametrize("case", CASES)
def test_output_and_gradients_match_float64_on_builtin_cases(device, case):
    assert case.measure_error(device, torch.float32) <= TOLERANCE[torch.float32]


def test_kernel_accepts_strided_and_misaligned_inputs(device):
    inputs = SMALL_CASE.create_inputs(device, torch.float32)
    strided = [torch.stack([tensor, tensor], -1)[..., 1] for tensor in inputs]
    misaligned = [torch.cat([tensor.new_zeros(1), tensor.flatten()])[1:].view(tensor.shape) for tensor in inputs]
    expected = SMALL_CASE.run(deformable_attention, inputs)
    torch.testing.assert_close(SMALL_CASE.run(deformable_attention, strided), expected)
    torch.testing.assert_close(SMALL_CASE.run(deformable_attention, misaligned), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_operators_pass_opcheck(device, dtype):
    values, locations, weights, grad_output = SMALL_CASE.create_inputs(device, dtype)
    native_backward = torch.ops.omnilabel.deformable_attention_backward.default
    results = [torch.library.opcheck(native_backward, (grad_output, values, FLAT_SHAPES, locations, weights))]
    values, locations, weights = (tensor.requires_grad_() for tensor in (values, locations, weights))
    results.append(torch.library.opcheck(native_attention, (values, FLAT_SHAPES, locations, weights)))
    assert all(set(result.values()) == {"SUCCESS"} for result in results)


def test_autocast_casts_values_but_not_locations(device):
    values, locations, weights, _ = SMALL_CASE.create_inputs(device, torch.float32)
    with torch.autocast(device.type, torch.bfloat16):
        output = deformable_attention(values.requires_grad_(), SMALL_CASE.shapes, locations, weights)
    assert torch.equal(output, deformable_attention(values.bfloat16(), SMALL_CASE.shapes, locations, weights))
    assert torch.autograd.grad(output.sum(), values)[0].dtype == torch.float32


def test_torch_compile_has_no_graph_breaks(device):
    inputs = SMALL_CASE.create_inputs(device, torch.float32)
    compiled = torch.compile(deformable_attention, fullgraph=True)
    torch.testing.assert_close(SMALL_CASE.run(compiled, inputs), SMALL_CASE.run(deformable_attention, inputs))


@pytest.mark.parametrize(
    ("flat_shapes", "message"),
    [
        ([3, 4, 2, 3], "hold 18 cells"),
        ([4, 4], "2 levels"),
        ([-3, -4, 2, 2], "level 0"),
        ([2**32 + 3, 4, 2, 2], "level 0"),
    ],
)
def test_kernel_rejects_inconsistent_shapes(device, flat_shapes, message):
    values, locations, weights, _ = SMALL_CASE.create_inputs(device, torch.float32)
    with pytest.raises(RuntimeError, match=message):
        native_attention(values, flat_shapes, locations, weights)
