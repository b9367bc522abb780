// The engine that runs single elementwise ops and fused chains, a cache-sized block at a time.
#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels.h"
#include "backends/cpu/loop_program.h"
#include "backends/cpu/rows.h"
#include "ops/chain.h"
#include "tensor/convert.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;
using ValueIndex = LoopProgram::Index;

constexpr int64_t kChunkBytes = kChunk * sizeof(int64_t);
/// Smaller arrays are likely to be in the cache.
constexpr int64_t kLeastFetchedBytes = 256 << 10;

bool is_repeated(const Array& array) {
  for (size_t i = 0; i < array.rank(); ++i) {
    if (array.shape[i] > 1 && array.strides[i] != 0) return false;
  }
  return true;
}

void repeat(const std::byte* element, size_t width, std::byte* chunk) {
  with_width(width, [&]<class T>() {
    T value;
    std::memcpy(&value, element, sizeof(T));
    std::fill_n(reinterpret_cast<T*>(chunk), kChunk, value);
  });
}

/// Copies a rectangle into consecutive elements, and may write a chunk beyond them.
template <class T>
void gather(const T* from, int64_t rows, int64_t columns, int64_t row_step, int64_t step,
            T* __restrict to) {
  for (int64_t row = 0; row < rows; ++row, from += row_step, to += columns) {
    if (step == 0) {
      const T value = *from;
      for (int64_t i = 0; i < columns; i += kChunk) std::fill_n(to + i, kChunk, value);
    } else if (step == 1 && columns >= kChunk) {
      std::memcpy(to, from, columns * sizeof(T));
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns; ++i) to[i] = from[i * step];
    }
  }
}

/// Results lie in memory like the input that varies along the most axes.
Dims result_order(const Dims& shape, std::span<const Dims> strides) {
  const Dims* leader = &strides[0];
  int most = -1;
  for (const Dims& steps : strides) {
    int varying = 0;
    for (size_t i = 0; i < shape.size(); ++i) varying += shape[i] > 1 && steps[i] != 0;
    if (varying > most) leader = &steps;
    most = std::max(most, varying);
  }
  return memory_order(shape, *leader);
}

/// How a block of an input is found. Blocks are whole rows of the result, or pieces of one row.
struct BlockReader {
  enum Kind : std::uint8_t {
    kLikeResult,  ///< At the block's position in the result.
    kConstant,    ///< One element stands for all.
    kInPlace,     ///< Its elements are consecutive.
    kPerRow,      ///< One element stands for the block.
    kGathered,    ///< Copied, unless the last block held the same elements.
  };

  Kind kind;
  int64_t width;
  int64_t buffer = 0;  ///< Its offset in the workspace.
  Dims strides = {};   ///< For each loop of `ElementwisePlan::extents`.
};

/// A program, and how it iterates over arrays of given shapes and strides.
class ElementwisePlan {
 public:
  /// `build` adds the ops and outputs to a program that has its inputs.
  ElementwisePlan(const Call& call, FunctionRef<void(LoopProgram&)> build);

  void run(Call& call) const;

 private:
  /// What one thread knows about a value.
  struct Register {
    LoopOperand source;
    const std::byte* gathered_from;
    int64_t gathered_count;
  };

  void choose_loops(const Call& call);
  void choose_blocks();
  [[nodiscard]] size_t overwritable_input(const Call& call, ValueIndex output) const;
  void read(size_t input, const std::byte* data, int64_t plane, int64_t row, int64_t column,
            int64_t rows, int64_t columns, Register& state, std::byte* workspace) const;
  void fetch_ahead(std::span<std::byte* const> arrays, int64_t position, int64_t count,
                   size_t step) const;
  void run_blocks(std::span<std::byte* const> arrays, int64_t begin, int64_t end) const;

  LoopProgram program_;
  std::vector<BlockReader> readers_;
  Dims transposed_;  ///< The inputs that are first copied into the layout of the results.
  Dims strides_;     ///< Of the results.
  Dims extents_;     ///< Of the loops, of which the last two count rows and columns.
  int64_t size_;
  int64_t block_rows_ = 1;
  int64_t block_columns_ = 1;
  int64_t down_ = 1;  ///< Blocks in a plane, by rows and by columns.
  int64_t across_ = 1;
  int64_t block_count_ = 1;
  int64_t block_bytes_ = 0;
  int64_t workspace_bytes_ = 0;
  bool fetches_ahead_ = false;
};

ElementwisePlan::ElementwisePlan(const Call& call, FunctionRef<void(LoopProgram&)> build)
    : size_(product(call.shape())) {
  program_.values.reserve(call.inputs.size() + 1);
  readers_.reserve(call.inputs.size());
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Array& input = call.input(i);
    const bool repeated = size_ > 1 && is_repeated(input);
    program_.add_input(input.dtype, repeated);
    readers_.push_back({repeated ? BlockReader::kConstant : BlockReader::kLikeResult,
                        static_cast<int64_t>(item_size(input.dtype))});
  }
  build(program_);
  program_.assign_places();
  choose_loops(call);
  if (size_ > 0) choose_blocks();
}

void ElementwisePlan::choose_loops(const Call& call) {
  const Dims& shape = call.shape();
  bool flat = true;
  for (size_t i = 0; i < readers_.size(); ++i) {
    const Array& input = call.input(i);
    flat &=
        readers_[i].kind == BlockReader::kConstant || (input.size() == size_ && input.contiguous());
  }
  if (flat || size_ == 0) {
    strides_ = row_major_strides(shape);
    extents_ = {1, size_};
    return;
  }
  std::vector<Dims> strides;
  strides.reserve(readers_.size());
  for (size_t i = 0; i < readers_.size(); ++i) {
    strides.push_back(broadcast_strides(call.input(i).shape, call.input(i).strides, shape));
  }
  const Dims order = result_order(shape, strides);
  strides_ = strides_in_order(shape, order);
  // A tiled copy is several times faster than a strided gather, and a result can then reuse the
  // copy's memory.
  for (size_t i = 0; size_ >= 1024 && i < readers_.size(); ++i) {
    const Array& input = call.input(i);
    if (input.shape != shape || same_layout(shape, strides[i], strides_) || !input.dense())
      continue;
    transposed_.push_back(static_cast<int64_t>(i));
    strides[i] = strides_;
  }
  Walk walk(shape, strides, order, 2);
  extents_ = walk.extents;
  for (size_t i = 0; i < readers_.size(); ++i) {
    if (readers_[i].kind == BlockReader::kConstant || same_layout(shape, strides[i], strides_))
      continue;
    readers_[i].kind = BlockReader::kGathered;
    readers_[i].strides = std::move(walk.strides[i]);
  }
}

void ElementwisePlan::choose_blocks() {
  int64_t width = 1;
  for (const LoopProgram::Value& value : program_.values)
    width = std::max<int64_t>(width, value.width);
  const auto gathered = std::count_if(
      readers_.begin(), readers_.end(),
      [](const BlockReader& reader) { return reader.kind == BlockReader::kGathered; });
  const int64_t rows = extents_[extents_.size() - 2];
  const int64_t columns = extents_.back();
  // A chain's blocks, with those of its inputs and outputs, stay in the first cache. One loop keeps
  // nothing there, but still needs blocks for the threads to share.
  const bool streams = program_.steps.size() == 1 && gathered == 0;
  const int64_t block = (streams ? 16384 : 2048) / width;
  fetches_ahead_ = program_.steps.size() > 1 && size_ * width > kLeastFetchedBytes;
  block_columns_ = columns < block * 3 / 2 ? columns : block;
  block_rows_ = std::clamp<int64_t>(block / block_columns_, 1, rows);
  down_ = divide_up(rows, block_rows_);
  across_ = divide_up(columns, block_columns_);
  block_count_ = size_ / (rows * columns) * down_ * across_;
  block_bytes_ = round_up((block_rows_ * block_columns_ + kChunk) * width, kAlignment);

  workspace_bytes_ = program_.chunks * kChunkBytes + program_.blocks * block_bytes_;
  for (BlockReader& reader : readers_) {
    if (reader.kind == BlockReader::kGathered) {
      const int64_t step = reader.strides.back();
      const int64_t row_step = reader.strides[extents_.size() - 2];
      if (step == 1 && (block_rows_ == 1 || row_step == columns))
        reader.kind = BlockReader::kInPlace;
      if (step == 0 && (block_rows_ == 1 || row_step == 0)) reader.kind = BlockReader::kPerRow;
    }
    if (reader.kind == BlockReader::kLikeResult || reader.kind == BlockReader::kInPlace) continue;
    reader.buffer = workspace_bytes_;
    workspace_bytes_ += reader.kind == BlockReader::kGathered ? block_bytes_ : kChunkBytes;
  }
}

/// An input whose memory the output can have, or the number of inputs.
size_t ElementwisePlan::overwritable_input(const Call& call, ValueIndex output) const {
  const ValueIndex made_by = output - program_.input_count;
  size_t i = 0;
  for (; i < readers_.size(); ++i) {
    const LoopProgram::Value& value = program_.values[i];
    if (readers_[i].kind == BlockReader::kLikeResult &&
        value.dtype == program_.values[output].dtype && value.last_read <= made_by &&
        call.input(i).defined() && call.input(i).rank() == strides_.size() && call.owns(i)) {
      break;
    }
  }
  return i;
}

void ElementwisePlan::read(size_t input, const std::byte* data, int64_t plane, int64_t row,
                           int64_t column, int64_t rows, int64_t columns, Register& state,
                           std::byte* workspace) const {
  const BlockReader& reader = readers_[input];
  const size_t outer = extents_.size() - 2;
  const int64_t row_step = reader.strides[outer];
  const int64_t step = reader.strides[outer + 1];
  int64_t offset = row * row_step + column * step;
  for (size_t level = outer; plane != 0 && level-- > 0; plane /= extents_[level]) {
    offset += plane % extents_[level] * reader.strides[level];
  }
  const std::byte* from = data + offset * reader.width;
  std::byte* buffer = workspace + reader.buffer;
  if (reader.kind == BlockReader::kInPlace) {
    state.source = {from, LoopOperand::kConsecutive};
  } else if (reader.kind == BlockReader::kPerRow) {
    repeat(from, reader.width, buffer);
    state.source = {buffer, LoopOperand::kRepeated};
  } else if (from != state.gathered_from || rows * columns > state.gathered_count) {
    with_width(reader.width, [&]<class T>() {
      gather(reinterpret_cast<const T*>(from), rows, columns, row_step, step,
             reinterpret_cast<T*>(buffer));
    });
    state = {{buffer, LoopOperand::kConsecutive}, from, rows * columns};
  }
}

/// Converts a block, which may be one element repeated.
void convert_block(const LoopOperand& source, DType from, std::byte* result, DType to,
                   int64_t count) {
  if (source.mask == LoopOperand::kConsecutive)
    return convert(source.data, from, result, to, count);
  alignas(kAlignment) std::byte chunk[kChunkBytes];
  convert(source.data, from, chunk, to, kChunk);
  const LoopOperand converted{chunk, LoopOperand::kRepeated};
  copy_loop(item_size(to))(&converted, result, count);
}

/// Uninitialised memory: on the stack, unless a chain is uncommonly wide.
class BlockStorage {
 public:
  explicit BlockStorage(int64_t bytes) {
    if (bytes > kLocal) spilled_ = heap().allocate(bytes);
  }
  std::byte* data() { return spilled_.get() != nullptr ? spilled_->data : local_; }

 private:
  static constexpr int64_t kLocal = 48 << 10;
  alignas(kAlignment) std::byte local_[kLocal];
  BufferRef spilled_;
};

/// Fetches a step's share of the next block. Only a few steps of a chain touch memory, so without
/// this the memory bus would idle during the others.
void ElementwisePlan::fetch_ahead(std::span<std::byte* const> arrays, int64_t position,
                                  int64_t count, size_t step) const {
  const int64_t share = round_up(divide_up(count, std::ssize(program_.steps)), kChunk);
  const int64_t first = position + static_cast<int64_t>(step) * share;
  const int64_t last = std::min({first + share, position + count, size_});
  for (size_t i = 0; i < arrays.size(); ++i) {
    const bool is_input = i < readers_.size();
    if (is_input && readers_[i].kind != BlockReader::kLikeResult) continue;
    const int64_t width =
        program_.values[is_input ? i : program_.outputs[i - readers_.size()]].width;
    for (int64_t at = first * width; at < last * width; at += kAlignment) {
      __builtin_prefetch(arrays[i] + at);
    }
  }
}

/// `arrays` has the inputs and then the outputs.
void ElementwisePlan::run_blocks(std::span<std::byte* const> arrays, int64_t begin,
                                 int64_t end) const {
  const size_t inputs = program_.input_count;
  BlockStorage memory(workspace_bytes_ +
                      static_cast<int64_t>(program_.values.size() * sizeof(Register)));
  std::byte* const workspace = memory.data();
  std::byte* const blocks = workspace + program_.chunks * kChunkBytes;
  auto* const registers = reinterpret_cast<Register*>(workspace + workspace_bytes_);
  for (size_t i = 0; i < inputs; ++i) {
    const BlockReader& reader = readers_[i];
    registers[i] = {{workspace + reader.buffer, LoopOperand::kRepeated}, nullptr, 0};
    if (reader.kind == BlockReader::kConstant)
      repeat(arrays[i], reader.width, workspace + reader.buffer);
  }

  const int64_t all_rows = extents_[extents_.size() - 2];
  const int64_t all_columns = extents_.back();
  int64_t plane = begin == 0 ? 0 : begin / (down_ * across_);
  int64_t row = begin == 0 ? 0 : begin / across_ % down_ * block_rows_;
  int64_t column = begin == 0 ? 0 : begin % across_ * block_columns_;
  for (int64_t block = begin; block < end; ++block) {
    const int64_t rows = std::min(block_rows_, all_rows - row);
    const int64_t columns = std::min(block_columns_, all_columns - column);
    const int64_t position = (plane * all_rows + row) * all_columns + column;
    for (size_t i = 0; i < inputs; ++i) {
      if (readers_[i].kind == BlockReader::kLikeResult) {
        registers[i].source = {arrays[i] + position * readers_[i].width, LoopOperand::kConsecutive};
      } else if (readers_[i].kind != BlockReader::kConstant) {
        read(i, arrays[i], plane, row, column, rows, columns, registers[i], workspace);
      }
    }
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      const LoopProgram::Step& step = program_.steps[i];
      const LoopProgram::Value& value = program_.values[inputs + i];
      if (fetches_ahead_) fetch_ahead(arrays, position + rows * columns, rows * columns, i);
      if (value.repeated && block != begin) continue;
      std::byte* result = value.repeated ? workspace + value.place * kChunkBytes
                          : value.output == LoopProgram::kNone
                              ? blocks + value.place * block_bytes_
                              : arrays[inputs + value.output] + position * value.width;
      const LoopOperand operands[] = {registers[step.operands[0]].source,
                                      registers[step.operands[1]].source,
                                      registers[step.operands[2]].source};
      const int64_t count = value.repeated ? kChunk : rows * columns;
      if (step.loop != nullptr) {
        step.loop(operands, result, count);
      } else {
        convert_block(operands[0], program_.values[step.operands[0]].dtype, result, value.dtype,
                      count);
      }
      registers[inputs + i].source = {
          result, value.repeated ? LoopOperand::kRepeated : LoopOperand::kConsecutive};
    }
    if ((column += columns) < all_columns) continue;
    column = 0;
    if ((row += rows) < all_rows) continue;
    row = 0;
    ++plane;
  }
}

void ElementwisePlan::run(Call& call) const {
  constexpr size_t kFew = 64;
  const size_t inputs = readers_.size();
  const size_t count = inputs + program_.outputs.size();
  std::byte* few[kFew];
  std::vector<std::byte*> many(count > kFew ? count : 0);
  const std::span<std::byte*> arrays(count > kFew ? many.data() : few, count);
  for (const int64_t i : transposed_) with_strides(call, i, strides_);
  for (size_t i = 0; i < inputs; ++i) arrays[i] = call.input(i).data;
  for (size_t i = 0; i < program_.outputs.size(); ++i) {
    const size_t reused = size_ == 0 ? inputs : overwritable_input(call, program_.outputs[i]);
    if (reused < inputs) {
      arrays[inputs + i] = arrays[reused];
      call.outputs[i].emplace<Array>(std::move(std::get<Array>(call.inputs[reused]))).strides =
          strides_;
    } else {
      arrays[inputs + i] = call.allocate(i, strides_).data;
    }
  }
  if (size_ == 0) return;
  if (block_count_ == 1) return run_blocks(arrays, 0, 1);
  parallel_for(block_count_, divide_up(size_ / block_count_ * program_.cycles, kChunk),
               [&](const Share& share) { run_blocks(arrays, share.begin, share.end); });
}

void elementwise(Call& call) {
  const auto build = [&](LoopProgram& program) {
    constexpr std::array<ValueIndex, 3> kInputs{0, 1, 2};
    program.add_output(
        program.add_op(call.op, call.types[0].dtype, {kInputs.data(), call.inputs.size()}));
  };
  call.cached([&] { return ElementwisePlan(call, build); }).run(call);
}

void chain(Call& call) {
  const auto build = [&](LoopProgram& program) {
    const auto& chain = call.attributes.object<ops::Chain>("chain");
    std::vector<ValueIndex> values;
    for (ValueIndex i = 0; i < chain.input_count; ++i) values.push_back(i);
    for (const ops::Chain::Instruction& instruction : chain.instructions) {
      std::vector<ValueIndex> operands;
      for (const size_t operand : instruction.operands) operands.push_back(values[operand]);
      values.push_back(program.add_op(*instruction.op, instruction.dtype, operands));
    }
    for (const size_t output : chain.outputs) program.add_output(values[output]);
  };
  call.cached([&] { return ElementwisePlan(call, build); }).run(call);
}

}  // namespace

ir::Kernels elementwise_kernels() {
  ir::Kernels kernels{{ops::kChain, chain}};
  for (const ir::Op* op : ir::all_ops()) {
    if (op->has(ir::kElementwise)) kernels.push_back({*op, elementwise});
  }
  return kernels;
}

}  // namespace pullback::cpu
