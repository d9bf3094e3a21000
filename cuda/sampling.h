// The arithmetic of one bilinear sample and its gradients, shared by the CPU and CUDA kernels.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define OMNILABEL_INLINE __host__ __device__ __forceinline__
#else
#define OMNILABEL_INLINE inline __attribute__((always_inline))
#endif

namespace omnilabel {

constexpr int kMaxLevels = 16;

struct Level {
  int height, width;
  int first_cell;
};

// values [batch, cells, heads, head_dim]; locations [batch, queries, heads, levels, points, 2];
// weights [batch, queries, heads, levels, points]; output [batch, queries, heads, head_dim].
struct Layout {
  int64_t batch, cells, queries;
  int heads, head_dim, levels, points;
  Level level[kMaxLevels];
};

// A sampling location between four cells. Corner c is the cell (column + c % 2, row + c / 2).
struct Sample {
  bool is_in_bounds;
  int column, row;  // of the top-left corner, from -1 to the last index
  float dx, dy;     // fractional offsets from the top-left corner, in [0, 1)

  OMNILABEL_INLINE float bilinear_weight(int corner) const {
    return (corner % 2 ? dx : 1 - dx) * (corner / 2 ? dy : 1 - dy);
  }

  OMNILABEL_INLINE bool is_corner_in_bounds(const Level& level, int corner) const {
    const int x = column + corner % 2, y = row + corner / 2;
    return is_in_bounds && x >= 0 && x < level.width && y >= 0 && y < level.height;
  }

  // Returns the index of the corner's cell in a map whose rows are `stride` cells apart.
  OMNILABEL_INLINE int cell_index(int corner, int stride) const {
    return (row + corner / 2) * stride + column + corner % 2;
  }
};

// (0, 0) and (1, 1) are the outer corners of the map, as in grid_sample with align_corners=False.
OMNILABEL_INLINE Sample locate_sample(float x, float y, const Level& level) {
  const float u = x * level.width - 0.5f, v = y * level.height - 0.5f;
  // NaN fails every comparison, so a non-finite location is out of bounds.
  if (!(u >= -1 && u < level.width && v >= -1 && v < level.height)) return {false, 0, 0, 0, 0};
  const float column = floorf(u), row = floorf(v);
  return {true, static_cast<int>(column), static_cast<int>(row), u - column, v - row};
}

// In the following functions, T is float or a SIMD vector of floats. An out-of-bounds corner must be zero.
template <typename T>
OMNILABEL_INLINE T interpolate(const Sample& sample, const T (&corners)[4]) {
  const T dx(sample.dx), top = corners[0] + dx * (corners[1] - corners[0]);
  return top + T(sample.dy) * (corners[2] + dx * (corners[3] - corners[2]) - top);
}

template <typename T>
struct Gradients {
  T weight, x, y;
};

// dots[c] is grad_output times the value of corner c. The function is linear, so the caller may sum over channels
// before or after it.
template <typename T>
OMNILABEL_INLINE Gradients<T> compute_gradients(const Sample& sample, const Level& level, float weight,
                                                const T (&dots)[4]) {
  const T mixed_derivative = (dots[3] - dots[2]) - (dots[1] - dots[0]);
  return {interpolate(sample, dots), T(weight * level.width) * (dots[1] - dots[0] + T(sample.dy) * mixed_derivative),
          T(weight * level.height) * (dots[2] - dots[0] + T(sample.dx) * mixed_derivative)};
}

}  // namespace omnilabel
