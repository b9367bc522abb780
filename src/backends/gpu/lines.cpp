#include "backends/gpu/lines.h"

#include <algorithm>
#include <bit>

#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

constexpr int64_t kBatch = 8;  // As kernels/lines.cl has it.
constexpr int64_t kLargeGroup = 1024;
/// So many neighbouring lanes fill a line of the cache, and so many the least that memory delivers.
constexpr int64_t kCacheLine = 32;
constexpr int64_t kSector = 8;
/// With fewer elements, latency matters more than bandwidth.
constexpr int64_t kSmall = 1 << 18;
/// A second pass takes about as long as this many batches.
constexpr int64_t kBatchesPerPass = 4;
/// A lane that adds up more batches than this loses accuracy.
constexpr int64_t kMostBatches = 256;
constexpr int64_t kGroupsPerUnit = 6;

int64_t power_of_two_for(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

}  // namespace

Lines::Lines(Gpu& gpu, const Array& model, size_t axis, Sharing sharing)
    : gpu_(gpu),
      shape_(model.shape),
      order_(memory_order(model.shape, model.strides)),
      axis_(axis),
      length_(std::exchange(shape_[axis], 1)),
      count_(model.size() / length_) {
  if (sharing == kOneLane) return;
  int64_t side_by_side = 1;
  for (size_t other = 0; other < shape_.size(); ++other) {
    const int64_t stride = std::abs(model.strides[other]);
    if (stride != 0 && stride < std::abs(model.strides[axis])) side_by_side *= shape_[other];
  }
  by_columns_ = side_by_side > 1;
  const int64_t across =
      std::min(power_of_two_for(side_by_side), model.size() <= kSmall ? kSector : kCacheLine);
  const int64_t wanted = power_of_two_for(
      std::max(divide_up(length_, kBatch), by_columns_ ? 1 : std::min(length_, kSector)));
  // OpenCL promises no larger groups.
  if (sharing == kOneGroup && wanted * across > kGroup && gpu.properties().api == "cuda")
    group_ = kLargeGroup;
  width_ = std::min(wanted, group_ / across);

  const int64_t batches = divide_up(length_, kBatch * width_);
  if (sharing != kPieces || batches <= kBatchesPerPass) return;
  const int64_t tiles = divide_up(count_ * width_, group_);
  const int64_t room = kGroupsPerUnit * gpu.properties().units / tiles;
  pieces_ = std::max(std::min(room, batches / 2), divide_up(batches, kMostBatches));
}

void Lines::launch(std::string_view kernel, std::span<const Array> arrays, KernelArguments others,
                   const std::optional<KernelOption>& option) const {
  std::vector<Dims> strides(arrays.size(), Dims(shape_.size(), 0));
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Array& array = arrays[i];
    for (size_t axis = 0; axis < array.rank(); ++axis) {
      if (array.shape[axis] != 1)
        strides[i][shape_.size() - array.rank() + axis] = array.strides[axis];
    }
  }
  Walk walk(shape_, strides, order_, 1);
  walk.extents.insert(0, 1);
  const Dims tiling{count_, length_, std::countr_zero(static_cast<std::uint64_t>(width_)),
                    by_columns_ ? 1 : 0};
  std::vector<KernelArgument> arguments;
  arguments.reserve(2 + 2 * arrays.size() + others.size());
  arguments.insert(arguments.end(), {tiling, walk.extents});
  for (size_t i = 0; i < arrays.size(); ++i) {
    walk.strides[i].insert(0, strides[i][axis_]);
    arguments.insert(arguments.end(), {arrays[i], walk.strides[i]});
  }
  arguments.insert(arguments.end(), others);
  const int64_t groups = divide_up(count_ * width_, group_) * pieces_;
  const KernelOption size{"GROUP", group_};
  gpu::launch(gpu_, kernel_named(kernel), groups, arguments, {size, option.value_or(size)});
}

Dims strides_like(const Dims& shape, const Array& model) {
  return strides_in_order(shape, memory_order(model.shape, model.strides));
}

const Array& output_over(ir::Call& call, size_t output, size_t input, const Array& model) {
  const Dims& shape = call.shape(output);
  const Dims strides = strides_like(shape, model);
  const Array& array = call.input(input);
  if (!call.owns(input) || array.dtype != call.types[output].dtype || array.shape != shape ||
      !same_layout(shape, array.strides, strides)) {
    return call.allocate(output, strides);
  }
  return call.outputs[output].emplace<Array>(array.view(shape, strides));
}

const Array& output_over(ir::Call& call, size_t output, size_t input) {
  const Array& array = call.input(input);
  const Dims& shape = call.shape(output);
  // The model must not hold the buffer, which would then be shared.
  return output_over(call, output, input,
                     {array.dtype, shape, broadcast_strides(array.shape, array.strides, shape)});
}

bool has_elements(const ir::Types& inputs) { return !inputs[0].shape->contains(0); }

bool all_have_elements(const ir::Types& inputs) {
  return std::ranges::none_of(inputs, [](const ir::Type& type) { return type.shape->contains(0); });
}

}  // namespace pullback::gpu
