#include "graph/kernel.h"

#include <algorithm>
#include <unordered_map>

#include "graph/access.h"
#include "tensor/budget.h"
#include "tensor/convert.h"
#include "tensor/fail.h"
#include "tensor/layout.h"

namespace pullback::ir {
namespace {

std::unordered_map<std::string_view, Kernel>& table() {
  static std::unordered_map<std::string_view, Kernel> instance;
  return instance;
}

bool is_narrow(DType dtype) { return compute_type(dtype) != dtype; }

bool has_content(const Array& array, const Dims& content) {
  if (array.dtype == DType::kInt64 && array.contiguous()) {
    return std::equal(content.begin(), content.end(), array.as<int64_t>());
  }
  return array.to_ints() == content;
}

}  // namespace

const Array& Call::contiguous_input(size_t i) {
  if (!input(i).contiguous()) inputs[i] = clone(input(i), {}, *environment.scratch);
  return input(i);
}

bool Call::owns(size_t i) const {
  const Array& array = input(i);
  return array.buffer.exclusive() && array.dtype != DType::kString && array.dense();
}

Array Call::take(size_t i) {
  if (owns(i)) return std::move(std::get<Array>(inputs[i]));
  const Array& source = input(i);
  const Dims strides = strides_in_order(source.shape, memory_order(source.shape, source.strides));
  Array result = Array::empty(source.dtype, source.shape, strides, allocator);
  copy(source, result);
  return result;
}

Array& Call::allocate(size_t i) {
  return outputs[i].emplace<Array>(Array::empty(types[i].dtype, shape(i), allocator));
}

Array& Call::allocate(size_t i, const Dims& strides) {
  return outputs[i].emplace<Array>(Array::empty(types[i].dtype, shape(i), strides, allocator));
}

Kernels::Kernels(std::initializer_list<Entry> entries) {
  for (const Entry& entry : entries) table()[entry.op] = {entry.run, entry.computes};
}

const Kernel* find_kernel(const Op& op) {
  auto found = table().find(op.name);
  if (found == table().end() && op.has(kElementwise)) found = table().find("elementwise");
  return found == table().end() ? nullptr : &found->second;
}

Invocation::Invocation(const Op& op, const Attributes& attributes)
    : op_(&op), attributes_(&attributes), kernel_(find_kernel(op)) {
  if (kernel_ == nullptr && op.expand == nullptr) fail("{} runs only as part of a graph", op.name);
}

bool Invocation::matches(std::span<const Datum> inputs) const {
  if (!prepared_) return false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Signature& known = signatures_[i];
    if (inputs[i].index() != known.alternative) return false;
    const auto* array = std::get_if<Array>(&inputs[i]);
    if (array == nullptr) continue;
    if (array->dtype != known.dtype || array->shape != known.shape ||
        array->strides != known.strides ||
        (known.content && !has_content(*array, *known.content))) {
      return false;
    }
  }
  return true;
}

void Invocation::prepare(std::span<const Datum> inputs) {
  prepared_ = false;
  cache_.reset();
  signatures_.resize(inputs.size());
  Types types;
  std::vector<const Type*> pointers;
  types.reserve(inputs.size());
  pointers.reserve(inputs.size());
  widens_ = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    pointers.push_back(&types.emplace_back(type_of(inputs[i])));
    signatures_[i] = {inputs[i].index(), types[i].dtype};
    if (const auto* array = std::get_if<Array>(&inputs[i])) {
      signatures_[i].shape = array->shape;
      signatures_[i].strides = array->strides;
    }
    widens_ |= is_narrow(types[i].dtype);
  }
  const auto content = [&](size_t i) {
    return signatures_[i].content = std::get<Array>(inputs[i]).to_ints();
  };
  types_ = op_->infer(Inference(*op_, *attributes_, pointers, content));
  for (const Type& type : types_) {
    if (!type.shape) continue;
    require_within(Limit::kRank, std::ssize(*type.shape));
    product(*type.shape);  // A view allocates nothing, so its size would otherwise go unchecked.
  }
  outputs_.resize(types_.size());
  widens_ &= kernel_ != nullptr && kernel_->computes;
  has_strings_ = std::ranges::any_of(types_, [](const Type& type) {
    return type.dtype == DType::kString && type.kind == Kind::kArray;
  });
  prepared_ = true;
}

void Invocation::run_widened(Call& call) {
  for (Datum& input : call.inputs) {
    const auto* array = std::get_if<Array>(&input);
    if (array != nullptr && is_narrow(array->dtype)) {
      input = clone(*array, compute_type(array->dtype), *call.environment.scratch);
    }
  }
  Types wide = types_;
  for (Type& type : wide) type.dtype = compute_type(type.dtype);
  call.types = wide;
  kernel_->run(call);
  for (size_t i = 0; i < types_.size(); ++i) {
    if (is_narrow(types_[i].dtype)) {
      outputs_[i] = clone(std::get<Array>(outputs_[i]), types_[i].dtype, call.allocator);
    }
  }
}

void Invocation::run_expansion(std::span<Datum> inputs) {
  Tensors operands;
  for (Datum& input : inputs) operands.push_back(wrap(std::move(input)));
  const Tensors results = op_->expand(operands, *attributes_);
  for (size_t i = 0; i < results.size(); ++i) outputs_[i] = datum_of(results[i]);
}

std::span<Datum> Invocation::run(std::span<Datum> inputs, Allocator& allocator,
                                 Environment& environment) {
  if (!matches(inputs)) prepare(inputs);
  Call call{*op_, *attributes_, inputs, types_, outputs_, allocator, environment, cache_};
  try {
    if (kernel_ == nullptr) {
      run_expansion(inputs);
    } else if (widens_) {
      run_widened(call);
    } else {
      kernel_->run(call);
    }
    for (size_t i = 0; has_strings_ && i < outputs_.size(); ++i) {
      const auto* array = std::get_if<Array>(&outputs_[i]);
      if (array != nullptr && array->dtype == DType::kString && array->buffer.exclusive() &&
          !array->buffer->keep && array->dense()) {
        own_strings(*array);
      }
    }
  } catch (...) {
    std::ranges::fill(outputs_, Datum());  // They may lie in an arena that is about to be reused.
    throw;
  }
  return outputs_;
}

std::vector<Datum> evaluate(const Op& op, const Attributes& attributes, std::vector<Datum> inputs) {
  Environment environment;
  Invocation invocation(op, attributes);
  const std::span<Datum> outputs = invocation.run(inputs, heap(), environment);
  return {std::make_move_iterator(outputs.begin()), std::make_move_iterator(outputs.end())};
}

}  // namespace pullback::ir
