#include "graph/kernel.h"

#include <algorithm>

#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/content.h"
#include "tensor/budget.h"
#include "tensor/convert.h"
#include "tensor/device.h"
#include "tensor/fail.h"
#include "tensor/layout.h"

namespace pullback::ir {
namespace {

bool is_narrow(DType dtype) { return compute_type(dtype) != dtype; }

bool has_content(const Array& array, const Dims& content) {
  if (array.dtype == DType::kInt64 && array.contiguous() && array.device() == nullptr) {
    return std::equal(content.begin(), content.end(), array.as<int64_t>());
  }
  return array.to_ints() == content;
}

bool has_bit(std::uint32_t bits, size_t i) { return i < 32 && (bits >> i & 1) != 0; }

void move_to_host(List& list, Allocator& host) {
  if (std::ranges::none_of(list->elements, &Array::device)) return;
  for (Array& element : list.edit().elements) element = migrate(element, host);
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

Invocation::Invocation(const Op& op, const Attributes& attributes, const Backend& backend)
    : op_(&op), attributes_(&attributes), backend_(&backend) {
  if (backend.kernel(op) == nullptr && cpu_backend().kernel(op) == nullptr && op.expand == nullptr)
    fail("{} runs only as part of a graph", op.name);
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
        (backend_->device() != nullptr && (array->device() != nullptr) != known.on_device) ||
        (known.content && !has_content(*array, *known.content))) {
      return false;
    }
  }
  return true;
}

void Invocation::prepare(std::span<const Datum> inputs) {
  prepared_ = false;
  cache_.reset();
  uploads_.clear();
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
      signatures_[i].on_device = array->device() != nullptr;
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
  choose_kernel(types);
  widens_ &= kernel_ != nullptr && kernel_->computes;
  has_strings_ = std::ranges::any_of(types_, [](const Type& type) {
    return type.dtype == DType::kString && type.kind == Kind::kArray;
  });
  prepared_ = true;
}

void Invocation::choose_kernel(const Types& inputs) {
  const Kernel* own = backend_->kernel(*op_);
  const bool fits = own != nullptr && (own->accepts == nullptr || own->accepts(inputs)) &&
                    (backend_->device() == nullptr || suits_device(*own, inputs));
  kernel_ = fits ? own : cpu_backend().kernel(*op_);
  on_device_ = fits && backend_->device() != nullptr;
  if (kernel_ == nullptr && op_->expand == nullptr)
    fail("{} has no kernel for these operands on {}", op_->name, backend_->name());
}

bool Invocation::suits_device(const Kernel& kernel, const Types& inputs) const {
  const auto is_supported = [&](const Type& type) {
    return type.kind == Kind::kNone || (type.kind == Kind::kArray && type.dtype != DType::kString &&
                                        backend_->supports(type.dtype));
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!has_bit(kernel.unmoved, i) && !is_supported(inputs[i])) return false;
  }
  // A sum of squares is an f64 that the host finishes.
  if (!std::ranges::all_of(types_, is_supported) && !op_->is(ops::kSquaredNorm)) return false;
  // Shapes and conditions stay on the host, where type rules and control flow read them.
  const auto is_small = [](const Type& type) {
    return type.kind == Kind::kNone || tracks_content(type);
  };
  return !std::ranges::all_of(inputs, is_small) || !std::ranges::all_of(types_, is_small) ||
         std::ranges::any_of(signatures_, &Signature::on_device) ||
         cpu_backend().kernel(*op_) == nullptr;
}

bool Invocation::leaves_unmoved(size_t operand) const {
  if (on_device_) return has_bit(kernel_->unmoved, operand);
  return op_->has(kListOp) ||
         (operand == 0 &&
          (op_->has(kView) || op_->is(ops::kShapeOf, ops::kOptionalHas, ops::kOptionalGet))) ||
         op_->is(ops::kNoOp);
}

Array Invocation::uploaded(size_t operand, const Array& array, Allocator& scratch) {
  const std::span<const std::byte> bytes = array.extent();
  if (bytes.size() > kLargestContent * sizeof(int64_t) || op_->has(kInPlace))
    return migrate(array, scratch);
  uploads_.resize(signatures_.size());
  Upload& last = uploads_[operand];
  if (last.copy.defined() && std::ranges::equal(last.bytes, bytes)) return last.copy;
  last.copy = {};  // The device then gives the same block again.
  last.copy = migrate(array, *backend_->device());
  last.bytes.assign(bytes.begin(), bytes.end());
  return last.copy;
}

void Invocation::run_with_device(std::span<Datum> inputs, Allocator& allocator,
                                 Environment& environment) {
  Allocator& host = *environment.scratch;
  Allocator& device =
      environment.device_scratch != nullptr ? *environment.device_scratch : *backend_->device();
  std::vector<std::pair<size_t, Array>> originals;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (leaves_unmoved(i)) continue;
    if (auto* list = std::get_if<List>(&inputs[i])) move_to_host(*list, host);
    auto* array = std::get_if<Array>(&inputs[i]);
    const bool is_wanted_there = on_device_ && !signatures_[i].content;
    if (array == nullptr || array->device() == (is_wanted_there ? device.device() : nullptr))
      continue;
    Array moved = is_wanted_there ? uploaded(i, to_host(*array), device) : migrate(*array, host);
    originals.emplace_back(i, std::exchange(*array, std::move(moved)));
  }
  const Array* viewed = op_->has(kView) ? std::get_if<Array>(&inputs[0]) : nullptr;
  Environment own = environment;
  own.device_scratch = &device;
  if (on_device_) own.scratch = &device;
  run_kernel(inputs,
             on_device_ || (viewed != nullptr && viewed->device() != nullptr) ? device : allocator,
             own);
  for (auto& [i, original] : originals) {
    if (op_->has(kInPlace) && !on_device_) copy(std::get<Array>(inputs[i]), original);
    inputs[i] = std::move(original);
  }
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

void Invocation::run_kernel(std::span<Datum> inputs, Allocator& allocator,
                            Environment& environment) {
  Call call{*op_,      *attributes_, inputs, types_,   outputs_,
            allocator, environment,  cache_, *backend_};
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
}

std::span<Datum> Invocation::run(std::span<Datum> inputs, Allocator& allocator,
                                 Environment& environment) {
  if (!matches(inputs)) prepare(inputs);
  if (backend_->device() == nullptr) {
    run_kernel(inputs, allocator, environment);
  } else {
    run_with_device(inputs, allocator, environment);
  }
  return outputs_;
}

std::vector<Datum> evaluate(const Op& op, const Attributes& attributes, std::vector<Datum> inputs,
                            const Backend& backend) {
  Environment environment;
  Invocation invocation(op, attributes, backend);
  const std::span<Datum> outputs = invocation.run(inputs, heap(), environment);
  return {std::make_move_iterator(outputs.begin()), std::make_move_iterator(outputs.end())};
}

}  // namespace pullback::ir
