// Launches the CUDA kernels on the tensors' device and its current stream.
#include <ATen/Context.h>
#include <ATen/Dispatch.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include "attention_kernels.cuh"
#include "operands.h"

namespace omnilabel {
namespace {

// Calls `launch` with the largest pack width, up to N, that divides `head_dim` and to which both addresses are aligned.
template <typename T, int N, typename Launch>
void dispatch_pack_width(int head_dim, const void* address1, const void* address2, Launch launch) {
  if constexpr (N > 1) {
    const auto addresses = reinterpret_cast<uintptr_t>(address1) | reinterpret_cast<uintptr_t>(address2);
    if (head_dim % N || addresses % (N * sizeof(T)))
      return dispatch_pack_width<T, N / 2>(head_dim, address1, address2, launch);
  }
  launch(std::integral_constant<int, N>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

unsigned count_blocks(const Layout& layout, int threads_per_row) {
  const int64_t threads = layout.batch * layout.queries * layout.heads * threads_per_row;
  const int64_t blocks = (threads + kBlockThreads - 1) / kBlockThreads;
  TORCH_CHECK(blocks <= std::numeric_limits<int>::max(), "too many queries for one launch");
  return static_cast<unsigned>(blocks);
}

template <typename T>
void launch_forward(const Operands& operands, T* output) {
  const T* values = operands.values.const_data_ptr<T>();
  const float *locations = operands.locations.const_data_ptr<float>(),
              *weights = operands.weights.const_data_ptr<float>();
  const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  dispatch_pack_width<T, 16 / sizeof(T)>(operands.layout.head_dim, values, output, [&](auto pack) {
    constexpr int N = decltype(pack)::value;
    forward_kernel<T, N><<<count_blocks(operands.layout, operands.layout.head_dim / N), kBlockThreads, 0, stream>>>(
        operands.layout, values, locations, weights, output);
  });
}

template <typename T>
void launch_backward(const Operands& operands, const T* grad_output, float* grad_values, float* grad_locations,
                     float* grad_weights) {
  const T* values = operands.values.const_data_ptr<T>();
  const float *locations = operands.locations.const_data_ptr<float>(),
              *weights = operands.weights.const_data_ptr<float>();
  const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
  // At most four channels per pack for every dtype, because the widest atomicAdd takes four floats.
  dispatch_pack_width<T, 4>(operands.layout.head_dim, values, grad_output, [&](auto pack) {
    constexpr int N = decltype(pack)::value;
    const int group_size = compute_group_size(operands.layout.head_dim / N);
    backward_kernel<T, N><<<count_blocks(operands.layout, group_size), kBlockThreads, 0, stream>>>(
        operands.layout, group_size, grad_output, values, locations, weights, grad_values, grad_locations,
        grad_weights);
  });
}

at::Tensor forward(const at::Tensor& values, at::IntArrayRef shapes, const at::Tensor& locations,
                   const at::Tensor& weights) {
  const c10::cuda::CUDAGuard guard(values.device());
  const Operands operands(values, shapes, locations, weights);
  at::Tensor output = operands.allocate_output();
  if (output.numel() > 0) {
    OMNILABEL_DISPATCH(values.scalar_type(), [&] { launch_forward(operands, output.data_ptr<scalar_t>()); });
  }
  return output;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> backward(const at::Tensor& grad_output, const at::Tensor& values,
                                                        at::IntArrayRef shapes, const at::Tensor& locations,
                                                        const at::Tensor& weights) {
  const c10::cuda::CUDAGuard guard(values.device());
  const Operands operands(values, shapes, locations, weights);
  const at::Tensor contiguous_grad = operands.check_grad_output(grad_output);
  at::globalContext().alertNotDeterministic("omnilabel::deformable_attention_backward");
  // Accumulate in float32 for every dtype: thousands of small terms would be lost to rounding in 16 bits.
  at::Tensor grad_values = locations.new_zeros(values.sizes());
  at::Tensor grad_locations = locations.new_empty(locations.sizes()), grad_weights = weights.new_empty(weights.sizes());
  if (weights.numel() > 0) {
    OMNILABEL_DISPATCH(values.scalar_type(), [&] {
      launch_backward(operands, contiguous_grad.const_data_ptr<scalar_t>(), grad_values.data_ptr<float>(),
                      grad_locations.data_ptr<float>(), grad_weights.data_ptr<float>());
    });
  }
  return {grad_values.to(values.scalar_type()), grad_locations, grad_weights};
}

}  // namespace

TORCH_LIBRARY_IMPL(omnilabel, CUDA, library) {
  library.impl("deformable_attention", forward);
  library.impl("deformable_attention_backward", backward);
}

}  // namespace omnilabel
