// The CPU kernel's zero-padded float32 copy of the values of one head of one image.
#pragma once

#include <ATen/cpu/vec/functional.h>
#include <ATen/cpu/vec/vec.h>

#include <algorithm>
#include <vector>

#include "sampling.h"

namespace omnilabel {

using Vec = at::vec::Vectorized<float>;
constexpr int kLanes = Vec::size();

// The rows of one head are too far apart for the hardware prefetcher.
template <typename T>
C10_ALWAYS_INLINE void prefetch(const T* start, int count) {
  for (int i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(start + i);
}

template <typename T>
C10_ALWAYS_INLINE void read_row(const T* source, int head_dim, Vec* destination) {
  for (int d = 0; d < head_dim; d += kLanes, ++destination) {
    if (head_dim - d < kLanes) {
      float tail[kLanes] = {};
      std::copy(source + d, source + head_dim, tail);
      *destination = Vec::loadu(tail);
    } else if constexpr (std::is_same_v<T, float>) {
      *destination = Vec::loadu(source + d);
    } else {
      at::vec::load_to_float<T>(source + d, *destination);
    }
  }
}

template <typename T>
C10_ALWAYS_INLINE void write_row(const Vec* source, int head_dim, T* destination) {
  for (int d = 0; d < head_dim; d += kLanes, ++source) {
    const int count = std::min(kLanes, head_dim - d);
    if constexpr (std::is_same_v<T, float>) {
      source->store(destination + d, count);
    } else {
      at::vec::convert_from_float<T>(*source, *source).store(destination + d, count);
    }
  }
}

// All levels in float32, each padded with one cell of zeros, so that sampling needs no bounds check.
// In the input tensor, the cells of a head are heads * head_dim apart, which would use only a few cache sets.
// kHeadDim is the head dimension if it is known at compile time, and otherwise 0.
template <int kHeadDim>
class PaddedMap {
 public:
  explicit PaddedMap(const Layout& layout) : layout_(layout) {
    int64_t cells = 0;
    for (int l = 0; l < layout.levels; ++l) {
      origin_[l] = cells + stride(l) + 1;
      cells += (layout.level[l].height + int64_t{2}) * stride(l);
    }
    data_.resize(cells * vector_count(), Vec(0.f));
  }

  int head_dim() const { return kHeadDim ? kHeadDim : layout_.head_dim; }
  int vector_count() const { return (head_dim() + kLanes - 1) / kLanes; }
  int stride(int level) const { return layout_.level[level].width + 2; }
  Vec* first_cell(int level) { return data_.data() + origin_[level] * vector_count(); }

  template <typename T>
  void load(const T* values, int64_t task) {
    for_each_cell(values, task, [&](const T* row, Vec* cell) { read_row(row, head_dim(), cell); });
  }

  template <typename T>
  void store(T* values, int64_t task) {
    for_each_cell(values, task, [&](T* row, Vec* cell) { write_row(cell, head_dim(), row); });
  }

  void clear() { std::fill(data_.begin(), data_.end(), Vec(0.f)); }

  void clear_padding() {
    for (int l = 0; l < layout_.levels; ++l) {
      const Level level = layout_.level[l];
      const auto clear_cells = [&](int64_t row, int column, int64_t count) {
        std::fill_n(first_cell(l) + (row * stride(l) + column) * vector_count(), count * vector_count(), Vec(0.f));
      };
      clear_cells(-1, -1, stride(l));
      for (int y = 0; y <= level.height; ++y) clear_cells(y - 1, level.width, 2);
      clear_cells(level.height, -1, stride(l));
    }
  }

 private:
  template <typename T, typename Visit>
  void for_each_cell(T* values, int64_t task, Visit visit) {
    const int64_t cell_stride = static_cast<int64_t>(layout_.heads) * head_dim();
    T* row = values + task / layout_.heads * layout_.cells * cell_stride + task % layout_.heads * head_dim();
    for (int l = 0; l < layout_.levels; ++l) {
      for (int y = 0; y < layout_.level[l].height; ++y) {
        Vec* cell = first_cell(l) + static_cast<int64_t>(y) * stride(l) * vector_count();
        for (int x = layout_.level[l].width; x > 0; --x, row += cell_stride, cell += vector_count()) {
          prefetch(row + 16 * cell_stride, head_dim());
          visit(row, cell);
        }
      }
    }
  }

  const Layout layout_;
  int64_t origin_[kMaxLevels];
  std::vector<Vec> data_;
};

}  // namespace omnilabel
