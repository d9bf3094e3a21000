// Validates the operator's inputs and makes them contiguous, for both the CPU and the CUDA kernels.
#pragma once

#include <ATen/core/Tensor.h>

#include <limits>

#include "sampling.h"

namespace omnilabel {

struct Operands {
  at::Tensor values, locations, weights;
  Layout layout;

  // `shapes` is [height0, width0, height1, width1, ...].
  Operands(const at::Tensor& input_values, at::IntArrayRef shapes, const at::Tensor& input_locations,
           const at::Tensor& input_weights)
      : values(input_values.contiguous()),
        locations(input_locations.contiguous()),
        weights(input_weights.contiguous()) {
    TORCH_CHECK(values.dim() == 4, "values must be [batch, cells, heads, head_dim], got ", values.sizes());
    TORCH_CHECK(locations.dim() == 6 && locations.size(0) == values.size(0) && locations.size(2) == values.size(2) &&
                    locations.size(5) == 2,
                "locations must be [", values.size(0), ", queries, ", values.size(2), ", levels, points, 2], got ",
                locations.sizes());
    TORCH_CHECK(weights.sizes() == locations.sizes().slice(0, 5), "weights must be ", locations.sizes().slice(0, 5),
                ", got ", weights.sizes());
    TORCH_CHECK(locations.scalar_type() == at::kFloat && weights.scalar_type() == at::kFloat,
                "locations and weights must be float32");
    TORCH_CHECK(locations.device() == values.device() && weights.device() == values.device(),
                "all tensors must be on one device");
    TORCH_CHECK(static_cast<int64_t>(shapes.size()) == 2 * locations.size(3), "locations has ", locations.size(3),
                " levels but shapes has ", shapes.size() / 2);
    TORCH_CHECK(locations.size(3) <= kMaxLevels, "at most ", kMaxLevels, " levels are supported");
    TORCH_CHECK(values.size(1) < std::numeric_limits<int>::max() / 16, "too many cells in one image: ", values.size(1));

    const auto to_int = [](int64_t size) { return static_cast<int>(size); };
    layout = {values.size(0),
              values.size(1),
              locations.size(1),
              to_int(values.size(2)),
              to_int(values.size(3)),
              to_int(locations.size(3)),
              to_int(locations.size(4)),
              {}};
    int64_t cells = 0;
    for (int i = 0; i < layout.levels; ++i) {
      const int64_t height = shapes[2 * i], width = shapes[2 * i + 1];
      TORCH_CHECK(height > 0 && width > 0 && height <= layout.cells && width <= layout.cells, "level ", i,
                  " has the invalid shape ", height, " by ", width, " for ", layout.cells, " cells");
      layout.level[i] = {to_int(height), to_int(width), to_int(cells)};
      cells += height * width;
    }
    TORCH_CHECK(cells == layout.cells, "the levels hold ", cells, " cells but values has ", layout.cells);
  }

  at::Tensor allocate_output() const {
    return values.new_empty({layout.batch, layout.queries, static_cast<int64_t>(layout.heads) * layout.head_dim});
  }

  at::Tensor check_grad_output(const at::Tensor& grad_output) const {
    const bool has_output_shape = grad_output.dim() == 3 && grad_output.size(0) == layout.batch &&
                                  grad_output.size(1) == layout.queries &&
                                  grad_output.size(2) == static_cast<int64_t>(layout.heads) * layout.head_dim;
    TORCH_CHECK(has_output_shape && grad_output.scalar_type() == values.scalar_type() &&
                    grad_output.device() == values.device(),
                "grad_output must have the shape, dtype and device of the output");
    return grad_output.contiguous();
  }
};

}  // namespace omnilabel

#define OMNILABEL_DISPATCH(type, ...)                                                                       \
  AT_DISPATCH_SWITCH(type, "deformable_attention",                                                          \
                     AT_DISPATCH_CASE(at::kFloat, __VA_ARGS__) AT_DISPATCH_CASE(at::kBFloat16, __VA_ARGS__) \
                         AT_DISPATCH_CASE(at::kHalf, __VA_ARGS__))
