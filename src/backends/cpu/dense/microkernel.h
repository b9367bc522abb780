#pragma once

#include <limits>
#include <span>

#include "backends/cpu/loops.h"
#include "tensor/dims.h"

// The innermost loops of products and convolutions, compiled for each instruction set.
namespace pullback::cpu {

/// The rows of a tile whose sums stay in registers.
inline constexpr int64_t kTileRows = 6;

inline constexpr int64_t kInterleaveSlack = 2;
inline constexpr int64_t kLineBytes = 64;

/// Where the rows of a matrix start: at the listed offsets, or else `step` apart.
struct RowStarts {
  int64_t step = 0;
  const int64_t* offsets = nullptr;

  int64_t operator[](int64_t i) const { return offsets != nullptr ? offsets[i] : i * step; }
};

/// A stretch of the sum in a product, such as one tap of a filter.
struct Segment {
  int64_t a = 0;  ///< Its offset in each row of A.
  int64_t b = 0;  ///< Its first row of B.
};

/// What is applied to each sum before it is stored: activation(clip(sum + bias + addend, low,
/// high)). With a gate, it is not clipped, but is zero wherever gate <= low or gate >= high.
template <class T>
struct Epilogue {
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

  const T* bias = nullptr;    ///< One for each column.
  const T* addend = nullptr;  ///< Laid out like the result, which it may be.
  const T* gate = nullptr;    ///< Laid out like the result.
  T low = -kInfinity;
  T high = kInfinity;
  Loop activation = nullptr;
  /// In place of a clamp, what multiplies each column's negative sums. Only with a packed filter.
  const T* slopes = nullptr;

  [[nodiscard]] bool clips() const { return low != -kInfinity || high != kInfinity; }
  [[nodiscard]] bool is_linear() const {
    return gate == nullptr && !clips() && activation == nullptr && slopes == nullptr;
  }

  /// Applies the activation to rows `first` to `last`, which have just been stored and so are still
  /// in the nearest cache. One with a negative offset is left out.
  void activate(T* result, RowStarts rows, int64_t first, int64_t last, int64_t columns) const {
    while (activation != nullptr && first < last) {
      const int64_t start = rows[first];
      int64_t count = columns;
      while (++first < last && start >= 0 && rows[first] == start + count) count += columns;
      if (start < 0) continue;
      const LoopOperand stored{result + start, LoopOperand::kConsecutive};
      activation(&stored, result + start, count);
    }
  }

  /// The same for the part of the result that starts at `offset`, which lies in `column`.
  [[nodiscard]] Epilogue at(int64_t offset, int64_t column) const {
    const auto moved = [](const T* data, int64_t by) {
      return data != nullptr ? data + by : nullptr;
    };
    return {moved(bias, column), moved(addend, offset), moved(gate, offset), low, high,
            activation,          moved(slopes, column)};
  }

  /// The share of one of several passes that add up in `sums`.
  [[nodiscard]] Epilogue pass(bool first, bool last, const T* sums) const {
    Epilogue share = last ? *this : Epilogue();
    share.bias = first ? bias : nullptr;
    share.addend = first ? addend : sums;
    return share;
  }
};

/// Memory that is needed next, to be fetched into the cache while other work goes on.
struct Upcoming {
  const void* data = nullptr;
  int64_t bytes = 0;
};

/// The dtype of words that each hold two steps of a sum in bfloat16, the earlier in the low half.
/// They are moved as floats are.
inline constexpr DType kPairs = DType::kUInt32;

/// Points to a right operand's elements. Those of an f32 product may be stored in float16 or
/// bfloat16, and are then widened as they are loaded. If they are `kPairs`, so are those of a
/// block's left operand.
template <class T>
class WeightPointer {
 public:
  WeightPointer(const T* data = nullptr) : WeightPointer(data, dtype_of<T>()) {}
  WeightPointer(const void* data, DType dtype) : data_(data), dtype_(dtype) {}

  [[nodiscard]] DType dtype() const { return dtype_; }
  template <class Stored>
  [[nodiscard]] const Stored* as() const {
    return static_cast<const Stored*>(data_);
  }
  /// The next `count` elements, to be fetched.
  [[nodiscard]] Upcoming upcoming(int64_t count) const { return {data_, bytes(count)}; }

  WeightPointer operator+(int64_t count) const { return {as<std::byte>() + bytes(count), dtype_}; }
  bool operator==(std::nullptr_t) const { return data_ == nullptr; }

 private:
  [[nodiscard]] int64_t bytes(int64_t count) const {
    return count * (dtype_ == dtype_of<T>() || dtype_ == kPairs ? int64_t{sizeof(T)} : 2);
  }

  const void* data_;
  DType dtype_;
};

/// The right operand of a product. Packed, it is a series of panels of `Microkernels::width`
/// columns, each row-major; the last is only as many vectors wide as it must be, and is padded with
/// zeros.
template <class T>
struct Panels {
  WeightPointer<T> data = {};
  int64_t height = 0;  ///< The rows of a packed panel.
  /// If not 0, the matrix is row-major instead, with rows of whole vectors this far apart.
  int64_t step = 0;
};

/// Of an array of `size` that is cut into `parts`, the parts from `first` up to `last`.
template <class T>
Upcoming parts_of(const T* data, int64_t size, int64_t first, int64_t last, int64_t parts) {
  if (data == nullptr || first >= parts) return {};
  const int64_t begin = size * first / parts;
  const int64_t end = last < parts ? size * last / parts : size;
  return {data + begin, (end - begin) * static_cast<int64_t>(sizeof(T))};
}

/// C = epilogue(A B), for a B that fits the cache. Because both the rows of A and the segments of
/// its sum may lie anywhere, A can be the windows of an image, which are never written out.
template <class T>
struct GemmBlock {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;  ///< Of each segment.
  std::span<const Segment> segments;
  const T* a = nullptr;
  RowStarts a_rows;
  int64_t a_step = 1;  ///< Along a segment.
  Panels<T> b;
  T* c = nullptr;
  RowStarts c_rows;
  Epilogue<T> epilogue;
  Upcoming upcoming;
};

/// A matrix with any strides.
template <class T>
struct StridedMatrix {
  const T* data = nullptr;
  int64_t row_step = 0;
  int64_t column_step = 1;

  [[nodiscard]] StridedMatrix at(int64_t row, int64_t column) const {
    return {data + row * row_step + column * column_step, row_step, column_step};
  }
  [[nodiscard]] StridedMatrix transposed() const { return {data, column_step, row_step}; }
};

template <class T>
struct Microkernels {
  int64_t lanes;  ///< Of a vector.
  int64_t width;  ///< Of a panel.
  void (*multiply)(const GemmBlock<T>& block);
  /// The dot product of `vector` with each row of a row-major matrix.
  void (*dot)(StridedMatrix<T> matrix, int64_t rows, int64_t depth, const T* vector, T* results);
  /// Copies a matrix, which may be misaligned, into rows that are `step` apart.
  void (*gather)(StridedMatrix<T> from, int64_t rows, int64_t columns, T* to, int64_t step);

  /// Copies a column-major matrix so that each `kTileRows` rows are column-major on their own. It
  /// may write `kInterleaveSlack` elements past each such group, which starts `step` after the
  /// last.
  void (*interleave)(StridedMatrix<T> from, int64_t rows, int64_t columns, T* to, int64_t step);

  /// The width of the panel that starts at `column`, in a matrix of `columns`.
  [[nodiscard]] int64_t width_at(int64_t column, int64_t columns) const {
    return columns - column < width ? round_up(columns - column, lanes) : width;
  }
};

/// Those of the best instruction set that the processor has.
template <class T>
const Microkernels<T>& tiles();
template <>
const Microkernels<float>& tiles();
template <>
const Microkernels<double>& tiles();

}  // namespace pullback::cpu
