// The public handles, and the passage to what they hold.
#include "pullback/tensor.h"

#include <cmath>
#include <limits>

#include "graph/access.h"
#include "graph/module.h"
#include "tensor/convert.h"
#include "tensor/fail.h"
#include "tensor/layout.h"

namespace pullback {

using detail::Access;

namespace {

struct DataState : detail::TensorState {
  explicit DataState(Datum&& held) : datum(std::move(held)) {}

  Datum datum;
};

/// The data of a tensor, or null for a graph's value.
const Datum* data_in(const Tensor& tensor) {
  const detail::TensorState& state = Access::state(tensor);
  return state.value == nullptr ? &static_cast<const DataState&>(state).datum : nullptr;
}

/// The shape of `ir::type_of(tensor)`, without a copy.
const Dims* shape_in(const Tensor& tensor) {
  if (const ir::Value* value = ir::value_of(tensor)) {
    return value->type.shape ? &*value->type.shape : nullptr;
  }
  const auto* array = std::get_if<Array>(data_in(tensor));
  return array != nullptr ? &array->shape : nullptr;
}

const Dims& known_shape(const Tensor& tensor) {
  if (const Dims* shape = shape_in(tensor)) return *shape;
  const std::string name = tensor.name();
  fail("the rank of {} is not known",
       name.empty() ? to_string(ir::type_of(tensor)) : '"' + name + '"');
}

Tensor make_view(const void* data, DType dtype, const Shape& shape, const Shape& strides,
                 std::shared_ptr<const void> owner, bool writable) {
  if (dtype == DType::kString) fail("strings cannot be viewed; copy them with Tensor::from");
  if (!strides.empty() && strides.size() != shape.size()) {
    fail("the strides {} do not fit the shape {}", list_text(strides), to_string(shape));
  }
  Array array = Array::borrow(data, dtype, shape, std::move(owner));
  if (!strides.empty()) array.strides = strides;
  array.buffer->writable = writable;
  return ir::wrap(array.aligned() ? array : clone(array));
}

/// `Integer` is int64 or uint64.
template <class Integer>
Array integer_as(Integer number, DType dtype) {
  // It fits if it survives the round trip through the dtype, and the dtype has its sign.
  const DType wide = is_signed_integer(dtype) ? DType::kInt64 : DType::kUInt64;
  Array array = Array::empty(dtype, {});
  Integer back = 0;
  convert(&number, wide, array.data, dtype, 1);
  convert(array.data, dtype, &back, wide, 1);
  const bool keeps_sign =
      wide == DType::kInt64 ? std::in_range<int64_t>(number) : std::in_range<std::uint64_t>(number);
  if (back != number || !keeps_sign)
    fail("the number {} does not fit {}", number, dtype_name(dtype));
  return array;
}

Array number_as(const Operand& operand, DType dtype) {
  if (dtype == DType::kString) fail("a number cannot be used with strings");
  const double number = Access::rounded_number(operand);
  if (is_float(dtype)) return Array::scalar(number, dtype);
  if (const auto* exact = std::get_if<int64_t>(&Access::number(operand)))
    return integer_as(*exact, dtype);
  if (const auto* exact = std::get_if<std::uint64_t>(&Access::number(operand)))
    return integer_as(*exact, dtype);
  if (number != std::floor(number)) {
    fail("the fraction {} cannot be used with {}; convert the tensor with astype", number,
         dtype_name(dtype));
  }
  if (number < -0x1p63 || number >= 0x1p64)
    fail("the number {} does not fit {}", number, dtype_name(dtype));
  return number < 0 ? integer_as(static_cast<int64_t>(number), dtype)
                    : integer_as(static_cast<std::uint64_t>(number), dtype);
}

}  // namespace

Tensor Access::make(std::shared_ptr<const TensorState> state) {
  Tensor tensor;
  tensor.state_ = std::move(state);
  return tensor;
}

const detail::TensorState& Access::state(const Tensor& tensor) {
  if (!tensor.defined()) fail("the tensor is undefined");
  return *tensor.state_;
}

namespace ir {

Tensor wrap(Datum datum) { return Access::make(std::make_shared<DataState>(std::move(datum))); }

Tensor wrap(const Value* value) {
  if (Overlay* overlay = value->node->overlay; overlay != nullptr && !overlay->kept) {
    return Access::make({overlay->shared_from_this(), &value->handle});
  }
  return Access::make({value->node->region->module->shared_from_this(), &value->handle});
}

Tensors wrap(const Values& values) {
  Tensors tensors;
  tensors.reserve(values.size());
  for (const Value* value : values) tensors.push_back(wrap(value));
  return tensors;
}

Tensors outputs_of(const Node& node) {
  Tensors tensors;
  tensors.reserve(node.outputs.size());
  for (const Value& output : node.outputs) tensors.push_back(wrap(&output));
  return tensors;
}

const Value* value_of(const Tensor& tensor) { return Access::state(tensor).value; }

Module* module_of(const Tensor& tensor) {
  const Value* value = value_of(tensor);
  return value != nullptr ? value->node->region->module : nullptr;
}

const Datum& datum_of(const Tensor& tensor) {
  if (const Datum* datum = data_in(tensor)) return *datum;
  fail("this {} is a value of a graph and holds no data; fetch it with a Session",
       to_string(type_of(tensor)));
}

const Array& array_of(const Tensor& tensor) {
  const auto* array = std::get_if<Array>(&datum_of(tensor));
  if (array == nullptr) fail("expected an array, but got {}", to_string(type_of(tensor)));
  return *array;
}

Type type_of(const Tensor& tensor) {
  const Datum* datum = data_in(tensor);
  return datum != nullptr ? type_of(*datum) : value_of(tensor)->type;
}

std::optional<Dims> known_ints(const Tensor& tensor) {
  if (const Value* value = value_of(tensor)) {
    if (value->content && !value->content->contains(kUnknownEntry)) return value->content;
    return std::nullopt;
  }
  const auto* array = std::get_if<Array>(&datum_of(tensor));
  if (array == nullptr || !(is_integer(array->dtype) || array->dtype == DType::kBool)) {
    return std::nullopt;
  }
  return array->to_ints();
}

Tensor as_tensor(const Operand& operand, DType dtype) {
  const Tensor& tensor = Access::tensor(operand);
  return tensor.defined() ? tensor : wrap(number_as(operand, dtype));
}

Tensors unify(std::initializer_list<Operand> operands) {
  DType dtype = DType::kBool;
  for (const Operand& operand : operands) {
    if (Access::tensor(operand).defined()) {
      dtype = Access::tensor(operand).dtype();
      break;
    }
    dtype = std::max(dtype, Access::natural_dtype(operand));
  }
  Tensors tensors;
  tensors.reserve(operands.size());
  for (const Operand& operand : operands) tensors.push_back(as_tensor(operand, dtype));
  return tensors;
}

}  // namespace ir

Tensor Tensor::from_data(const void* data, size_t count, DType dtype, const Shape& shape) {
  if (dtype == DType::kString) fail("strings are not plain data; copy them with Tensor::from");
  if (product(shape) != static_cast<int64_t>(count)) {
    fail("{} elements do not fill the shape {}", count, list_text(shape));
  }
  return ir::wrap(Array::from(data, dtype, shape));
}

Tensor Tensor::from_strings(const std::vector<std::string>& values, const Shape& shape) {
  return ir::wrap(Array::from_strings(values, shape));
}

Tensor Tensor::view(void* data, DType dtype, const Shape& shape, const Shape& strides,
                    std::shared_ptr<const void> owner) {
  return make_view(data, dtype, shape, strides, std::move(owner), true);
}

Tensor Tensor::view(const void* data, DType dtype, const Shape& shape, const Shape& strides,
                    std::shared_ptr<const void> owner) {
  return make_view(data, dtype, shape, strides, std::move(owner), false);
}

Tensor Tensor::list(const Tensors& elements, DType dtype) {
  ListData data{.dtype = dtype};
  for (const Tensor& element : elements) {
    if (element.dtype() != dtype) {
      fail("a list of {} cannot hold {}", dtype_name(dtype), to_string(ir::type_of(element)));
    }
    data.elements.push_back(ir::array_of(element));
  }
  return ir::wrap(List(std::move(data)));
}

Tensor Tensor::none() { return ir::wrap(Datum()); }

bool Tensor::has_data() const { return ir::value_of(*this) == nullptr; }
Kind Tensor::kind() const { return ir::type_of(*this).kind; }

DType Tensor::dtype() const {
  const auto* array = std::get_if<Array>(data_in(*this));
  return array != nullptr ? array->dtype : ir::type_of(*this).dtype;
}

bool Tensor::has_rank() const { return shape_in(*this) != nullptr; }
int64_t Tensor::rank() const { return static_cast<int64_t>(known_shape(*this).size()); }
Shape Tensor::shape() const { return known_shape(*this).to_vector(); }
int64_t Tensor::size() const { return has_rank() ? product(known_shape(*this)) : kUnknown; }
Shape Tensor::strides() const { return ir::array_of(*this).strides.to_vector(); }

int64_t Tensor::dim(int64_t axis) const {
  const Dims& shape = known_shape(*this);
  return shape[normalize_axis(axis, shape.size())];
}

std::string Tensor::name() const {
  return has_data() ? "" : ir::module_of(*this)->name_of(ir::value_of(*this));
}

const void* Tensor::data() const {
  if (dtype() == DType::kString) fail("strings are not plain data; read them with to_vector");
  return ir::array_of(*this).data;
}

Tensors Tensor::elements() const {
  const auto* list = std::get_if<List>(&ir::datum_of(*this));
  if (list == nullptr) fail("expected a list, but got {}", to_string(ir::type_of(*this)));
  Tensors tensors;
  for (const Array& element : (*list)->elements) {
    tensors.push_back(element.defined() ? ir::wrap(element) : none());
  }
  return tensors;
}

std::vector<std::string> Tensor::to_strings() const { return ir::array_of(*this).to_strings(); }

size_t Tensor::element_count() const { return static_cast<size_t>(ir::array_of(*this).size()); }

void Tensor::copy_to(void* out, size_t count, DType dtype) const {
  const Array& array = ir::array_of(*this);
  if (count != element_count()) fail("expected one element, but got {}", describe(array));
  copy(array, Array::borrow(out, dtype, array.shape, {}));
}

}  // namespace pullback
