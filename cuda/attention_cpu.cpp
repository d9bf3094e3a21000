// Deformable attention on the CPU. A task is one head of one image, so no two threads write the same gradient.
#include <ATen/Dispatch.h>
#include <ATen/Parallel.h>
#include <torch/library.h>

#include "operands.h"
#include "padded_map.h"

namespace omnilabel {
namespace {

constexpr int kPrefetchDistance = 4;

C10_ALWAYS_INLINE float sum_lanes(const Vec& lanes) {
  return at::vec::vec_reduce_all<float>([](const Vec& a, const Vec& b) { return a + b; }, lanes);
}

// Allocates the channels of one row. They stay in registers if the head dimension is known at compile time.
template <int kHeadDim>
auto allocate_row(int vector_count) {
  if constexpr (kHeadDim > 0) {
    return std::array<Vec, (kHeadDim + kLanes - 1) / kLanes>();
  } else {
    return std::vector<Vec>(vector_count);
  }
}

// One sampling point of a row, with pointers to its four corner cells.
struct Tap {
  int64_t index;  // into the weights tensor
  float weight;
  Level level;
  Sample sample;
  Vec* corner[4];
};

// Calls `visit(row, prefetch_row)` for each row of `task`. A row is one (image, query, head) of the output.
template <typename Visit>
C10_ALWAYS_INLINE void for_each_row(const Layout& layout, int64_t task, Visit visit) {
  int64_t row = task / layout.heads * layout.queries * layout.heads + task % layout.heads;
  for (int64_t query = 0; query < layout.queries; ++query, row += layout.heads) {
    visit(row, row + kPrefetchDistance * layout.heads);
  }
}

template <int kHeadDim>
class Sampler {
 public:
  const Layout layout;
  const int samples_per_row;
  PaddedMap<kHeadDim> map;

  explicit Sampler(const Operands& operands)
      : layout(operands.layout),
        samples_per_row(layout.levels * layout.points),
        map(layout),
        locations_(operands.locations.const_data_ptr<float>()),
        weights_(operands.weights.const_data_ptr<float>()) {}

  // Calls `visit(tap)` for each in-bounds sampling point of `row`.
  template <typename Visit>
  C10_ALWAYS_INLINE void for_each_tap(int64_t row, int64_t prefetch_row, Visit visit) {
    const float *locations = locations_, *weights = weights_;
    const int levels = layout.levels, points = layout.points, vector_count = map.vector_count();
    prefetch(locations + 2 * prefetch_row * samples_per_row, 2 * samples_per_row);
    prefetch(weights + prefetch_row * samples_per_row, samples_per_row);
    int64_t i = row * samples_per_row;
    for (int l = 0; l < levels; ++l) {
      const Level level = layout.level[l];
      const int stride = map.stride(l);
      Vec* cells = map.first_cell(l);
      for (int point = 0; point < points; ++point, ++i) {
        Tap tap = {i, weights[i], level, locate_sample(locations[2 * i], locations[2 * i + 1], level), {}};
        if (!tap.sample.is_in_bounds) continue;
        for (int c = 0; c < 4; ++c) tap.corner[c] = cells + int64_t{tap.sample.cell_index(c, stride)} * vector_count;
        visit(tap);
      }
    }
  }

 private:
  const float *locations_, *weights_;
};

template <typename T, int kHeadDim>
void forward_tasks(const Operands& operands, T* output, int64_t begin, int64_t end) {
  Sampler<kHeadDim> sampler(operands);
  auto& map = sampler.map;
  auto sum = allocate_row<kHeadDim>(map.vector_count());
  for (int64_t task = begin; task < end; ++task) {
    map.load(operands.values.const_data_ptr<T>(), task);
    for_each_row(sampler.layout, task, [&](int64_t row, int64_t prefetch_row) {
      prefetch(output + prefetch_row * map.head_dim(), map.head_dim());
      for (Vec& lanes : sum) lanes = Vec(0.f);
      sampler.for_each_tap(row, prefetch_row, [&](const Tap& tap) {
        for (size_t v = 0; v < sum.size(); ++v) {
          const Vec corners[4] = {tap.corner[0][v], tap.corner[1][v], tap.corner[2][v], tap.corner[3][v]};
          sum[v] += Vec(tap.weight) * interpolate(tap.sample, corners);
        }
      });
      write_row(sum.data(), map.head_dim(), output + row * map.head_dim());
    });
  }
}

// Makes two passes with one map, which holds the values and then their gradient. Two maps would not fit in the cache.
template <typename T, int kHeadDim>
void backward_tasks(const Operands& operands, const T* grad_output, T* grad_values, float* grad_locations,
                    float* grad_weights, int64_t begin, int64_t end) {
  Sampler<kHeadDim> sampler(operands);
  auto& map = sampler.map;
  const int samples_per_row = sampler.samples_per_row;
  auto grad_row = allocate_row<kHeadDim>(map.vector_count());
  const auto read_grad_row = [&](int64_t row, int64_t prefetch_row) {
    prefetch(grad_output + prefetch_row * map.head_dim(), map.head_dim());
    read_row(grad_output + row * map.head_dim(), map.head_dim(), grad_row.data());
  };
  for (int64_t task = begin; task < end; ++task) {
    map.load(operands.values.const_data_ptr<T>(), task);
    for_each_row(sampler.layout, task, [&](int64_t row, int64_t prefetch_row) {
      read_grad_row(row, prefetch_row);
      prefetch(grad_locations + 2 * prefetch_row * samples_per_row, 2 * samples_per_row);
      prefetch(grad_weights + prefetch_row * samples_per_row, samples_per_row);
      std::fill_n(grad_locations + 2 * row * samples_per_row, 2 * samples_per_row, 0.f);
      std::fill_n(grad_weights + row * samples_per_row, samples_per_row, 0.f);
      sampler.for_each_tap(row, prefetch_row, [&](const Tap& tap) {
        Vec dots[4] = {0.f, 0.f, 0.f, 0.f};
        for (size_t v = 0; v < grad_row.size(); ++v) {
          for (int c = 0; c < 4; ++c) dots[c] += grad_row[v] * tap.corner[c][v];
        }
        const Gradients<Vec> lanes = compute_gradients(tap.sample, tap.level, tap.weight, dots);
        grad_weights[tap.index] = sum_lanes(lanes.weight);
        grad_locations[2 * tap.index] = sum_lanes(lanes.x);
        grad_locations[2 * tap.index + 1] = sum_lanes(lanes.y);
      });
    });

    map.clear();
    for_each_row(sampler.layout, task, [&](int64_t row, int64_t prefetch_row) {
      read_grad_row(row, prefetch_row);
      sampler.for_each_tap(row, prefetch_row, [&](const Tap& tap) {
        for (int c = 0; c < 4; ++c) {
          const Vec corner_weight(tap.weight * tap.sample.bilinear_weight(c));
          for (size_t v = 0; v < grad_row.size(); ++v) tap.corner[c][v] += grad_row[v] * corner_weight;
        }
      });
    });
    map.store(grad_values, task);
    map.clear_padding();
  }
}

// Distributes the tasks over the threads. Head dimensions 16 and 32 get specializations with unrolled loops.
template <typename Function>
void run_in_parallel(const Layout& layout, Function function) {
  at::parallel_for(0, layout.batch * layout.heads, 1, [&](int64_t begin, int64_t end) {
    if (layout.head_dim == 16) return function(std::integral_constant<int, 16>(), begin, end);
    if (layout.head_dim == 32) return function(std::integral_constant<int, 32>(), begin, end);
    function(std::integral_constant<int, 0>(), begin, end);
  });
}

at::Tensor forward(const at::Tensor& values, at::IntArrayRef shapes, const at::Tensor& locations,
                   const at::Tensor& weights) {
  const Operands operands(values, shapes, locations, weights);
  at::Tensor output = operands.allocate_output();
  OMNILABEL_DISPATCH(values.scalar_type(), [&] {
    scalar_t* output_data = output.data_ptr<scalar_t>();
    run_in_parallel(operands.layout, [&](auto head_dim, int64_t begin, int64_t end) {
      forward_tasks<scalar_t, decltype(head_dim)::value>(operands, output_data, begin, end);
    });
  });
  return output;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> backward(const at::Tensor& grad_output, const at::Tensor& values,
                                                        at::IntArrayRef shapes, const at::Tensor& locations,
                                                        const at::Tensor& weights) {
  const Operands operands(values, shapes, locations, weights);
  const at::Tensor contiguous_grad = operands.check_grad_output(grad_output);
  at::Tensor grad_values = values.new_empty(values.sizes());
  at::Tensor grad_locations = locations.new_empty(locations.sizes()), grad_weights = weights.new_empty(weights.sizes());
  OMNILABEL_DISPATCH(values.scalar_type(), [&] {
    run_in_parallel(operands.layout, [&](auto head_dim, int64_t begin, int64_t end) {
      backward_tasks<scalar_t, decltype(head_dim)::value>(
          operands, contiguous_grad.const_data_ptr<scalar_t>(), grad_values.data_ptr<scalar_t>(),
          grad_locations.data_ptr<float>(), grad_weights.data_ptr<float>(), begin, end);
    });
  });
  return {grad_values, grad_locations, grad_weights};
}

}  // namespace

TORCH_LIBRARY_IMPL(omnilabel, CPU, library) {
  library.impl("deformable_attention", forward);
  library.impl("deformable_attention_backward", backward);
}

}  // namespace omnilabel
