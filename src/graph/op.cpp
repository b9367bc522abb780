#include "graph/op.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "graph/builder.h"
#include "graph/kernel.h"
#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::ir {
namespace {

DTypes family_of(DType dtype) {
  if (is_float(dtype)) return kFloats;
  if (is_integer(dtype)) return kIntegers;
  return dtype == DType::kBool ? kBools : kStrings;
}

/// The attributes that are cheap to compare, and that keep nothing alive.
template <class T>
constexpr bool kIsPlain =
    std::is_same_v<T, int64_t> || std::is_same_v<T, DType> || std::is_same_v<T, Dims>;

/// An op's last eager call on small arrays. It is kept because inferring types and planning the
/// kernel would take most of the time of the next call.
struct CachedCall {
  CachedCall(const Op& op, Attributes given, size_t count)
      : attributes(std::move(given)), invocation(op, attributes), inputs(count) {}

  [[nodiscard]] bool fits(const Attributes& given, size_t count) const {
    const auto same = [](const Attributes::Entry& a, const Attributes::Entry& b) {
      return a.name == b.name && a.value.index() == b.value.index() &&
             std::visit(
                 [&]<class T>(const T& value) {
                   if constexpr (kIsPlain<T>) return value == std::get<T>(b.value);
                   return false;
                 },
                 a.value);
    };
    return count == inputs.size() &&
           std::ranges::equal(attributes.entries(), given.entries(), same);
  }

  Attributes attributes;
  Invocation invocation;
  std::vector<Datum> inputs;
};

bool is_cacheable(const Tensors& inputs, const Attributes& attributes) {
  constexpr int64_t kSmall = 1024;
  const auto is_small = [](const Tensor& input) {
    const auto* array = input.has_data() ? std::get_if<Array>(&datum_of(input)) : nullptr;
    return array != nullptr && array->size() <= kSmall;
  };
  const auto is_plain = [](const Attributes::Entry& entry) {
    return std::visit([]<class T>(const T&) { return kIsPlain<T>; }, entry.value);
  };
  return std::ranges::all_of(inputs, is_small) &&
         std::ranges::all_of(attributes.entries(), is_plain);
}

/// The first output of an op that `is_cacheable`.
Tensor run_cached(const Op& op, const Tensors& inputs, const Attributes& attributes) {
  thread_local std::vector<std::unique_ptr<CachedCall>> by_op;
  std::vector<std::unique_ptr<CachedCall>>& calls = by_op;
  if (calls.size() <= op.index) calls.resize(op.index + 1);
  // It is out of the table while it runs, so a failure drops it along with its inputs.
  std::unique_ptr<CachedCall> call = std::move(calls[op.index]);
  if (!call || !call->fits(attributes, inputs.size()))
    call = std::make_unique<CachedCall>(op, attributes, inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) call->inputs[i] = datum_of(inputs[i]);
  Environment environment;
  const std::span<Datum> outputs = call->invocation.run(call->inputs, heap(), environment);
  Tensor result = wrap(std::move(outputs.front()));
  for (Datum& datum : outputs) datum = std::monostate();
  for (Datum& datum : call->inputs) datum = std::monostate();
  calls[op.index] = std::move(call);
  return result;
}

}  // namespace

const Type& Inference::array(size_t i) const {
  if (type(i).kind != Kind::kArray) {
    fail("operand {} of {} must be an array, but is {}", i, op.name, to_string(type(i)));
  }
  return type(i);
}

std::optional<Dims> Inference::partial_ints(size_t i) const {
  const Type& operand = array(i);
  if (!is_integer(operand.dtype)) {
    fail("operand {} of {} must hold integers, but is {}", i, op.name, to_string(operand));
  }
  if (!operand.is_static()) return std::nullopt;
  constexpr int64_t kLongest = 1 << 16;
  const int64_t count = product(*operand.shape);
  if (count > kLongest) fail("operand {} of {} is too long: {}", i, op.name, to_string(operand));
  if (auto known = content_(i)) return known;
  return Dims(static_cast<size_t>(count), kUnknownEntry);
}

std::optional<Dims> Inference::ints(size_t i) const {
  auto values = partial_ints(i);
  return values && !values->contains(kUnknownEntry) ? values : std::nullopt;
}

DType Inference::common_dtype(size_t first, size_t last) const {
  const DType dtype = array(first).dtype;
  for (size_t i = first + 1; i < size() && i <= last; ++i) {
    if (array(i).dtype != dtype) {
      fail("the operands of {} must share a dtype, but are {} and {}", op.name,
           to_string(type(first)), to_string(type(i)));
    }
  }
  if ((op.dtypes & family_of(dtype)) == 0) fail("{} does not take {}", op.name, dtype_name(dtype));
  return dtype;
}

const Tensors& Vjp::once(FunctionRef<Tensors()> compute) {
  if (shared_.empty()) shared_ = compute();
  return shared_;
}

Op::Op(OpSpec spec)
    : OpSpec(std::move(spec)), index(std::ranges::find(all_ops(), this) - all_ops().begin()) {
  if (index == all_ops().size()) fail("the op {} is missing from graph/all_ops.h", name);
}

Tensors Op::apply(const Tensors& inputs, const Attributes& attributes) const {
  if (Module* module = common_module(inputs)) {
    return outputs_of(add_node(*module, *this, inputs, attributes));
  }
  std::vector<Datum> data;
  data.reserve(inputs.size());
  for (const Tensor& input : inputs) data.push_back(datum_of(input));
  Tensors results;
  for (Datum& result : evaluate(*this, attributes, std::move(data))) {
    results.push_back(wrap(std::move(result)));
  }
  return results;
}

Tensor Op::operator()(const Tensors& inputs, const Attributes& attributes) const {
  return is_cacheable(inputs, attributes) ? run_cached(*this, inputs, attributes)
                                          : apply(inputs, attributes).front();
}

std::span<const Op* const> all_ops() { return ops::kAllOps; }

const Op* find_op(std::string_view name) {
  const auto found = std::ranges::find(all_ops(), name, &Op::name);
  return found != all_ops().end() ? *found : nullptr;
}

const Op& op_named(std::string_view name) {
  const Op* op = find_op(name);
  if (op == nullptr) fail("there is no op named \"{}\"", name);
  return *op;
}

}  // namespace pullback::ir
