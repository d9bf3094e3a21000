// Deformable attention's CUDA kernels. A row is one head of one query; a thread holds N of its channels.
#pragma once

#include "sampling.h"

namespace omnilabel {

constexpr int kBlockThreads = 256;
constexpr int kWarpThreads = 32;

// The alignment lets the compiler move all N channels with one instruction, up to 16 bytes.
template <typename T, int N>
struct alignas(sizeof(T) * N) Pack {
  T lane[N];
};

template <int N, typename T>
__device__ __forceinline__ Pack<T, N> load(const T* source) {
  return *reinterpret_cast<const Pack<T, N>*>(source);
}

template <int N>
__device__ __forceinline__ void atomic_add_scaled(float* destination, const float (&lanes)[N], float scale) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
  if constexpr (N == 4) {
    atomicAdd(reinterpret_cast<float4*>(destination),
              make_float4(scale * lanes[0], scale * lanes[1], scale * lanes[2], scale * lanes[3]));
  } else
#endif
  {
#pragma unroll
    for (int n = 0; n < N; ++n) atomicAdd(destination + n, scale * lanes[n]);
  }
}

// Returns the offset in `values` of the head of `row`, in the first cell of its image.
__device__ __forceinline__ int64_t get_head_offset(const Layout& layout, int64_t row) {
  const int64_t image = row / (layout.queries * layout.heads);
  return (image * layout.cells * layout.heads + row % layout.heads) * layout.head_dim;
}

__device__ __forceinline__ int64_t get_corner_offset(const Layout& layout, const Level& level, const Sample& sample,
                                                     int corner) {
  return static_cast<int64_t>(level.first_cell + sample.cell_index(corner, level.width)) * layout.heads *
         layout.head_dim;
}

template <typename T, int N>
__global__ void __launch_bounds__(kBlockThreads)
    forward_kernel(const Layout layout, const T* __restrict__ values, const float* __restrict__ locations,
                   const float* __restrict__ weights, T* __restrict__ output) {
  const int pack_count = layout.head_dim / N;
  const int64_t thread = static_cast<int64_t>(blockIdx.x) * kBlockThreads + threadIdx.x;
  const int64_t row = thread / pack_count;
  if (row >= layout.batch * layout.queries * layout.heads) return;
  const T* head = values + get_head_offset(layout, row) + (thread - row * pack_count) * N;

  float sum[N] = {};
  int64_t i = row * layout.levels * layout.points;
  for (int l = 0; l < layout.levels; ++l) {
    const Level level = layout.level[l];
#pragma unroll 4
    for (int point = 0; point < layout.points; ++point, ++i) {
      const Sample sample = locate_sample(locations[2 * i], locations[2 * i + 1], level);
      if (!sample.is_in_bounds) continue;
      const float weight = weights[i];
      Pack<T, N> cells[4] = {};
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        if (sample.is_corner_in_bounds(level, c))
          cells[c] = load<N>(head + get_corner_offset(layout, level, sample, c));
      }
#pragma unroll
      for (int n = 0; n < N; ++n) {
        float corners[4];
#pragma unroll
        for (int c = 0; c < 4; ++c) corners[c] = static_cast<float>(cells[c].lane[n]);
        sum[n] += weight * interpolate(sample, corners);
      }
    }
  }
  Pack<T, N> result;
#pragma unroll
  for (int n = 0; n < N; ++n) result.lane[n] = static_cast<T>(sum[n]);
  reinterpret_cast<Pack<T, N>*>(output)[thread] = result;
}

// `group_size` threads of one warp (a power of two) process one row and reduce over its channels with shuffles.
template <typename T, int N>
__global__ void __launch_bounds__(kBlockThreads)
    backward_kernel(const Layout layout, const int group_size, const T* __restrict__ grad_output,
                    const T* __restrict__ values, const float* __restrict__ locations,
                    const float* __restrict__ weights, float* __restrict__ grad_values,
                    float* __restrict__ grad_locations, float* __restrict__ grad_weights) {
  const int64_t thread = static_cast<int64_t>(blockIdx.x) * kBlockThreads + threadIdx.x;
  const int group_rank = threadIdx.x % group_size;
  // Threads past the last row read row 0 and write nothing, because every thread of a warp must join the shuffles.
  const bool is_active = thread / group_size < layout.batch * layout.queries * layout.heads;
  const int64_t row = is_active ? thread / group_size : 0;
  const int64_t head = get_head_offset(layout, row);

  int64_t i = row * layout.levels * layout.points;
  for (int l = 0; l < layout.levels; ++l) {
    const Level level = layout.level[l];
    for (int point = 0; point < layout.points; ++point, ++i) {
      const Sample sample = locate_sample(locations[2 * i], locations[2 * i + 1], level);
      const float weight = sample.is_in_bounds ? weights[i] : 0.f;
      float dots[4] = {};
      for (int d = group_rank * N; is_active && d < layout.head_dim; d += group_size * N) {
        const Pack<T, N> packed = load<N>(grad_output + row * layout.head_dim + d);
        float grad_lanes[N];
#pragma unroll
        for (int n = 0; n < N; ++n) grad_lanes[n] = static_cast<float>(packed.lane[n]);
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          if (!sample.is_corner_in_bounds(level, c)) continue;
          const int64_t offset = head + get_corner_offset(layout, level, sample, c) + d;
          const Pack<T, N> cell = load<N>(values + offset);
#pragma unroll
          for (int n = 0; n < N; ++n) dots[c] += grad_lanes[n] * static_cast<float>(cell.lane[n]);
          atomic_add_scaled(grad_values + offset, grad_lanes, weight * sample.bilinear_weight(c));
        }
      }
      Gradients<float> total = compute_gradients(sample, level, weight, dots);
      for (int distance = group_size / 2; distance > 0; distance /= 2) {
        total.weight += __shfl_xor_sync(0xffffffff, total.weight, distance);
        total.x += __shfl_xor_sync(0xffffffff, total.x, distance);
        total.y += __shfl_xor_sync(0xffffffff, total.y, distance);
      }
      if (is_active && group_rank == 0) {
        grad_weights[i] = total.weight;
        reinterpret_cast<Pack<float, 2>*>(grad_locations)[i] = {{total.x, total.y}};
      }
    }
  }
}

inline int compute_group_size(int pack_count) {
  int group_size = 1;
  while (group_size < pack_count && group_size < kWarpThreads) group_size *= 2;
  return group_size;
}

}  // namespace omnilabel
