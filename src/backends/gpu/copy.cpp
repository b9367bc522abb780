#include "backends/gpu/copy.h"

#include <algorithm>

#include "backends/gpu/elementwise.h"
#include "graph/all_ops.h"
#include "platform/once.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

// As kernels/copy.cl has them.
constexpr int64_t kPerGroup = 4 * kGroup;
constexpr int64_t kTile = 32;

/// The kernel of one op, whose result has the dtype `to` and whose operands have `from`.
const ChainKernel& kernel_for(const ir::Op& op, size_t operands, DType from, DType to) {
  struct Known {
    platform::Mutex mutex;
    std::map<std::tuple<const ir::Op*, DType, DType>, ChainKernel> kernels;
  };
  Known& known = platform::once([] { return Known(); });
  const std::lock_guard lock(known.mutex);
  const auto found = known.kernels.find({&op, from, to});
  if (found != known.kernels.end()) return found->second;
  ops::Chain chain;
  chain.input_count = operands;
  const Dims all = iota(operands);
  chain.instructions.push_back({&op, to, {all.begin(), all.end()}});
  chain.outputs = {operands};
  return known.kernels.try_emplace({&op, from, to}, chain, std::vector(operands, from))
      .first->second;
}

void copy_bits(Gpu& gpu, const Array& source, const Array& destination) {
  const Dims& shape = destination.shape;
  const Dims strides[] = {broadcast_strides(source.shape, source.strides, shape),
                          destination.strides};
  Walk walk(shape, strides, memory_order(shape, destination.strides), 1);
  Dims& from = walk.strides[0];
  Dims& to = walk.strides[1];
  const size_t last = from.size() - 1;
  const size_t unit = std::ranges::find(from, 1) - from.begin();
  if (unit >= last || to[last] != 1 ||
      std::min(walk.extents[unit], walk.extents[last]) < kTile / 4) {
    return launch(gpu, "copy_strided", divide_up(destination.size(), kPerGroup),
                  {source, destination, destination.size(), walk.extents, from, to});
  }
  const int64_t rows = walk.extents[last];
  const int64_t columns = walk.extents[unit];
  const int64_t from_step = from[last];
  const int64_t to_step = to[unit];
  for (Dims* outer : {&walk.extents, &from, &to}) {
    outer->pop_back();
    outer->erase(unit);
  }
  launch(gpu, "copy_transposed",
         product(walk.extents) * divide_up(rows, kTile) * divide_up(columns, kTile),
         {source, destination, rows, columns, from_step, to_step, walk.extents, from, to});
}

}  // namespace

void copy_on(Gpu& gpu, const Array& source, const Array& destination) {
  if (destination.size() == 0) return;
  if (source.dtype == destination.dtype)
    return copy_bits(gpu, as_bits(source), as_bits(destination));
  if (!is_computable(gpu, source.dtype) || !is_computable(gpu, destination.dtype))
    return copy(clone(source, destination.dtype), destination);
  kernel_for(ops::kAstype, 1, source.dtype, destination.dtype)
      .run(gpu, std::array{source, destination});
}

void add_on(Gpu& gpu, const Array& source, const Array& destination) {
  kernel_for(ops::kAdd, 2, source.dtype, source.dtype)
      .run(gpu, std::array{destination, source, destination});
}

void fill_on(Gpu& gpu, const Array& destination, std::uint64_t bits) {
  const Dims& shape = destination.shape;
  const Walk walk(shape, {&destination.strides, 1}, memory_order(shape, destination.strides), 1);
  launch(gpu, "fill", divide_up(destination.size(), kPerGroup),
         {as_bits(destination), bits, destination.size(), walk.extents, walk.strides[0]});
}

}  // namespace pullback::gpu
