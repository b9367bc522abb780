#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/all_ops.h"
#include "pullback/dtype.h"

// The inner loops of elementwise ops, each over consecutive elements of one dtype.
namespace pullback::cpu {

/// Loops read this many elements at a time, at most.
inline constexpr std::int64_t kChunk = 16;

/// An operand of a loop: consecutive elements, or one that is repeated to fill a chunk.
struct LoopOperand {
  static constexpr std::int64_t kConsecutive = -1;
  static constexpr std::int64_t kRepeated = 0;

  /// Where the chunk that starts with element `i` lies.
  template <class T>
  [[nodiscard]] const T* at(std::int64_t i) const {
    return static_cast<const T*>(data) + (i & mask);
  }

  const void* data;
  std::int64_t mask;
};

/// `result` may be one of the operands, but does not otherwise overlap them.
using Loop = void (*)(const LoopOperand* operands, void* result, std::int64_t count);

/// Loops by their op and the dtype of its last operand.
class LoopTable {
 public:
  struct Entry {
    const ir::Op& op;
    Loop loop;
  };

  void add(DType dtype, std::initializer_list<Entry> entries);
  [[nodiscard]] Loop find(const ir::Op& op, DType dtype) const;

 private:
  std::unordered_map<const ir::Op*, std::vector<std::pair<DType, Loop>>> loops_;
};

/// Adds the loops of the gamma function and its kin.
void add_special_loops(LoopTable& table);

/// The hot floating-point loops, for the best instruction set of this machine.
const LoopTable& vector_loops();

/// The best loop for an op, or null.
Loop find_loop(const ir::Op& op, DType dtype);

/// A loop that copies elements of this many bytes.
Loop copy_loop(std::size_t width);

namespace detail {

template <auto Function, bool kVectorize, class Result, class... Args, std::size_t... I>
void apply_each(const LoopOperand* operands, void* result, std::int64_t count, Result (*)(Args...),
                std::index_sequence<I...>) {
  const LoopOperand in[] = {operands[I]...};
  auto* out = static_cast<Result*>(result);
  std::int64_t i = 0;
  if constexpr (kVectorize) {
    for (; i + kChunk <= count; i += kChunk) {
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
      for (std::int64_t j = 0; j < kChunk; ++j)
        out[i + j] = Function(in[I].template at<Args>(i)[j]...);
    }
  }
  for (; i < count; ++i) out[i] = Function(*in[I].template at<Args>(i)...);
}

template <class Result, class... Args>
constexpr auto positions(Result (*)(Args...)) {
  return std::index_sequence_for<Args...>();
}

}  // namespace detail

/// The loop that applies a function of numbers to each element in turn.
template <auto Function>
void each(const LoopOperand* operands, void* result, std::int64_t count) {
  detail::apply_each<Function, false>(operands, result, count, +Function,
                                      detail::positions(+Function));
}

/// The same in chunks, for a function so simple that the compiler vectorises it.
template <auto Function>
void chunked(const LoopOperand* operands, void* result, std::int64_t count) {
  detail::apply_each<Function, true>(operands, result, count, +Function,
                                     detail::positions(+Function));
}

}  // namespace pullback::cpu
