// A depthwise layer and the 1 x 1 layers around it, a band of rows at a time.
#include <algorithm>
#include <cstring>

#include "backends/cpu/dense/convolution.h"
#include "backends/cpu/dense/depthwise_rows.h"
#include "backends/cpu/dense/gemm.h"
#include "backends/cpu/dense/layer.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/lowering/ops.h"
#include "backends/cpu/rows.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;

/// Some rows of the depthwise layer's result, and those of its source that they read.
struct Band {
  int64_t first;
  int64_t rows;
  int64_t source_first;
  int64_t source_rows;
  ops::Geometry geometry;
  std::vector<PixelBox> boxes;  ///< None if it suits `convolve_depthwise_rows`.
};

Band band_of(ops::Geometry geometry, int64_t channels, int64_t first, int64_t last) {
  ops::WindowAxis& down = geometry[0];
  const int64_t start = first * down.stride - down.before;
  const int64_t reach = (last - first - 1) * down.stride + (down.kernel - 1) * down.dilation + 1;
  const int64_t top = std::clamp<int64_t>(start, 0, down.input);
  down.input = std::clamp(start + reach, top, down.input) - top;
  down.before = top - start;
  down.output = last - first;
  const auto strides = [&](int64_t width) { return Dims{0, 1, width * channels, channels}; };
  Band band{first, down.output, top, down.input, geometry};
  if (!suits_depthwise_rows(geometry)) {
    band.boxes = boxes_of(geometry, ConvDirection::kForward, 1, strides(geometry[1].input),
                          strides(geometry[1].output));
  }
  return band;
}

struct SeparablePlan {
  struct Layer {
    size_t weight;  ///< The index of that operand.
    EpilogueSpec epilogue_spec;
  };

  explicit SeparablePlan(const Call& call) {
    const auto& given = call.attributes.object<ops::Separable>("layers");
    for (const ir::Attributes& attributes : given.layers) {
      const size_t weight = layers.empty() ? 1 : layers.back().epilogue_spec.end;
      layers.push_back({weight, EpilogueSpec(call, attributes, weight + 1)});
    }
    depthwise = given.depthwise;
    const Dims& image = call.input().shape;
    const Dims& filter = packed_input(call, layers[depthwise].weight)->shape;
    channels = filter[0];
    const ops::Geometry geometry =
        ops::resolve_window(given.layers[depthwise], image.sub(2), filter.sub(2));
    const int64_t height = geometry[0].output;
    const int64_t row_bytes =
        bytes_of<float>(channels * (geometry[0].stride * image[3] + geometry[1].output));
    workers = workers_for_sums(given.multiply_adds(image), image[0] * divide_up(height, 4));
    int64_t count = divide_up(height, std::max<int64_t>(block_bytes() / row_bytes, 1));
    while (count < height && image[0] * count % workers != 0) ++count;
    for (int64_t i = 0; i < count; ++i) {
      const Band& band = bands.emplace_back(
          band_of(geometry, channels, height * i / count, height * (i + 1) / count));
      widened_size = std::max(widened_size, band.source_rows * image[3] * channels);
      filtered_size = std::max(filtered_size, band.rows * geometry[1].output * channels);
    }
  }

  std::vector<Layer> layers;
  size_t depthwise;
  int64_t channels;
  int workers;
  std::vector<Band> bands;  ///< Of one image.
  int64_t widened_size = 0;
  int64_t filtered_size = 0;
};

void multiply_pixels(int64_t pixels, int64_t sources, int64_t results,
                     const ConvOperands<float>& pass) {
  multiply_alone<float>({.rows = pixels,
                         .columns = results,
                         .depth = sources,
                         .a = {pass.source, sources},
                         .packed = pass.filter,
                         .c = pass.result,
                         .c_step = results,
                         .epilogue = pass.epilogue},
                        nullptr);
}

void separable_layers(Call& call) {
  if (call.shape().contains(0)) {
    call.allocate();
    return;
  }
  const SeparablePlan& plan = call.cached([&] { return SeparablePlan(call); });
  const Dims& in = call.input().shape;
  const Dims& out = call.shape();
  const Dims order = channels_last_order(in.size());
  const LayerOutput target(call, plan.layers.back().epilogue_spec, strides_in_order(out, order),
                           out[1]);
  const float* image = with_strides(call, 0, strides_in_order(in, order)).as<float>();
  std::array<ConvOperands<float>, 3> passes{};
  for (size_t i = 0; i < plan.layers.size(); ++i) {
    passes[i].filter = elements_of<float>(packed_input(call, plan.layers[i].weight));
    passes[i].epilogue = plan.layers[i].epilogue_spec.epilogue<float>(call);
  }
  const size_t last = plan.layers.size() - 1;
  const Epilogue<float> epilogue = target.epilogue<float>();
  const Workspace<float> widened(*call.environment.scratch, plan.workers, plan.widened_size);
  const Workspace<float> filtered(*call.environment.scratch, plan.workers, plan.filtered_size);
  const int64_t count = std::ssize(plan.bands);
  const int64_t row_size = in[3] * plan.channels;
  parallel(plan.workers, in[0] * count, [&](const Share& share) {
    const ThreadLimit alone(1);
    std::array<ConvOperands<float>, 3> own = passes;
    ConvOperands<float>& filtering = own[plan.depthwise];
    filtering.result = filtered[share.worker];
    for (int64_t i = share.begin; i < share.end; ++i) {
      const Band& band = plan.bands[i % count];
      const int64_t offset = (i / count * out[2] + band.first) * out[3] * out[1];
      own[last].result = target.data<float>() + offset;
      own[last].epilogue = epilogue.at(offset, 0);
      own[0].source = image + (i / count * in[2] + band.source_first) * in[3] * in[1];
      if (plan.depthwise > 0) {
        // The rows that this band shares with the last are moved up, not made again.
        float* const rows = widened[share.worker];
        int64_t kept = 0;
        if (i > share.begin && i % count > 0) {
          const Band& above = plan.bands[i % count - 1];
          const int64_t passed = band.source_first - above.source_first;
          kept = std::max<int64_t>(above.source_rows - passed, 0);
          if (kept > 0)
            std::memmove(rows, rows + passed * row_size, bytes_of<float>(kept * row_size));
        }
        own[0].source += kept * in[3] * in[1];
        own[0].result = rows + kept * row_size;
        multiply_pixels((band.source_rows - kept) * in[3], in[1], plan.channels, own[0]);
        filtering.source = rows;
      }
      if (band.boxes.empty()) {
        convolve_depthwise_rows(band.geometry, plan.channels, 0, band.rows, filtering);
      } else {
        convolve_depthwise(band.boxes, plan.channels, band.source_rows * row_size, filtering);
      }
      if (plan.depthwise < last) {
        own[last].source = filtering.result;
        multiply_pixels(band.rows * out[3], plan.channels, out[1], own[last]);
      }
    }
  });
}

}  // namespace

ir::Kernels separable_kernels() { return {{ops::kSeparableLayers, separable_layers}}; }

}  // namespace pullback::cpu
