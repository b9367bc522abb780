#pragma once

#include "graph/kernel.h"

namespace pullback::cpu {

/// An operand as consecutive rows along one axis. The other axes keep their order in memory, so an
/// image with its channels last is not copied for an op along its channels.
class AxisRows {
 public:
  /// The rows of the call's first input, kept between calls.
  static const AxisRows& of(ir::Call& call, int64_t axis);

  AxisRows(const Array& array, int64_t along);

  /// The first row of an input of the same shape, which is rearranged if need be.
  template <class T>
  const T* read(ir::Call& call, size_t input) const {
    return arrange(call, input).as<T>();
  }

  /// Makes an output with one row, of any length, for each of these.
  template <class T>
  T* allocate(ir::Call& call, size_t output = 0) const {
    return make(call, output).as<T>();
  }

  /// The same in the memory of an input that has been read, if that may be overwritten.
  template <class T>
  T* overwrite(ir::Call& call, size_t input) const {
    if (!call.owns(input)) return allocate<T>(call);
    return call.outputs[0].emplace<Array>(call.take(input)).as<T>();
  }

  size_t axis;
  int64_t count = 1;
  int64_t length;
  Dims order;  ///< Of the axes in memory, ending with `axis`.
  Dims strides;

 private:
  const Array& arrange(ir::Call& call, size_t input) const;
  const Array& make(ir::Call& call, size_t output) const;
};

/// Makes an input have these strides, by a copy if need be.
const Array& with_strides(ir::Call& call, size_t input, const Dims& strides);

}  // namespace pullback::cpu
