// Lookups in a frozen table of embeddings, which is read where it lies.
#include <cstring>

#include "backends/cpu/dense/layer.h"
#include "backends/cpu/kernels.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;

void pack_table(Call& call) {
  const Array& table = call.input();
  set_packed_output(call, table.contiguous() ? table : clone(table));
}

void take_rows(Call& call) {
  const Array& table = packed_input(call, 0)->storage;
  const Array& indices = call.contiguous_input(1);
  const int64_t width = table.shape[1] * static_cast<int64_t>(item_size(table.dtype));
  std::byte* const rows = call.allocate().data;
  parallel_for(indices.size(), width / 8, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i)
      std::memcpy(rows + i * width, table.data + indices.as<int64_t>()[i] * width, width);
  });
}

}  // namespace

ir::Kernels embedding_kernels() {
  return {{ops::kPackTable, pack_table}, {ops::kTakeRows, take_rows}};
}

}  // namespace pullback::cpu
