#include "pullback/tensor_array.h"

#include "ops/list.h"
#include "ops/rules.h"
#include "pullback/grad.h"
#include "pullback/state.h"

namespace pullback {
namespace {

using namespace ops;

ListOptions list_options(const TensorArrayOptions& options) {
  for (const int64_t length : options.element_shape.value_or(Shape())) {
    if (length < kUnknown) fail("an element cannot have an axis of length {}", length);
  }
  return {.element_shape = options.element_shape, .growing = options.growing};
}

Tensor one_integer(const Operand& operand) {
  const Tensor number = ir::as_tensor(operand, DType::kInt64);
  if (!is_integer(number.dtype()) || (number.has_rank() && number.rank() != 0)) {
    fail("an index or size must be one integer, not {}", to_string(ir::type_of(number)));
  }
  return number.has_rank() ? number : ensure_shape(number, {});
}

/// A list shares its elements, and data can be assigned to, so what goes in or out is a copy.
Tensor unshared(const Tensor& x) { return x.has_data() ? copy(x) : x; }

}  // namespace

TensorArray::TensorArray(DType dtype, const Operand& size, const TensorArrayOptions& options)
    : list_(list_new(one_integer(size), dtype, list_options(options))) {}

TensorArray::TensorArray(Tensor list) : list_(std::move(list)) {
  if (list_.kind() != Kind::kList)
    fail("expected a list, but got {}", to_string(ir::type_of(list_)));
}

TensorArray TensorArray::unstack(const Tensor& x, const TensorArrayOptions& options) {
  ListOptions list = list_options(options);
  if (!list.element_shape && x.has_rank()) list.element_shape = Dims(x.shape()).sub(1);
  return TensorArray(list_unstack(unshared(x), list));
}

TensorArray TensorArray::split(const Tensor& x, const Ints& lengths,
                               const TensorArrayOptions& options) {
  ListOptions list = list_options(options);
  if (!list.element_shape && x.has_rank())
    list.element_shape = join({kUnknown}, Dims(x.shape()).sub(1));
  return TensorArray(list_split(unshared(x), lengths.tensor(), 0, list));
}

Tensor TensorArray::size() const { return list_size(list_); }

Tensor TensorArray::read(const Operand& index) const {
  return unshared(list_read(list_, one_integer(index)));
}

TensorArray TensorArray::write(const Operand& index, const Operand& value) const {
  return TensorArray(
      list_write(list_, one_integer(index), unshared(ir::as_tensor(value, list_.dtype()))));
}

Tensor TensorArray::gather(const Ints& indices) const { return list_read(list_, indices.tensor()); }

TensorArray TensorArray::scatter(const Ints& indices, const Tensor& values) const {
  return TensorArray(list_write(list_, indices.tensor(), unshared(values)));
}

Tensor TensorArray::stack() const { return list_stack(list_); }

Tensor TensorArray::concat() const { return list_concatenate(list_).values; }

TensorArray identity(const TensorArray& array) { return TensorArray(identity(Tensor(array))); }

TensorArray no_op(const TensorArray& array, const Tensors& after) {
  return TensorArray(no_op(Tensor(array), after));
}

TensorArray stop_gradient(const TensorArray& array) {
  return TensorArray(stop_gradient(Tensor(array)));
}

}  // namespace pullback
