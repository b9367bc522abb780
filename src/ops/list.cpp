#include "ops/list.h"

#include "ops/rules.h"

namespace pullback {
namespace {

using namespace ops;

const Type& list_operand(const Inference& in, size_t i = 0) {
  if (in.type(i).kind != Kind::kList) {
    fail("operand {} of {} must be a list, but is {}", i, in.op.name, to_string(in.type(i)));
  }
  return in.type(i);
}

const std::optional<Dims>& index_shape(const Inference& in) {
  const Type& indices = in.array(1);
  if (!is_integer(indices.dtype) || (indices.shape && indices.shape->size() > 1)) {
    fail("a list is indexed by an integer or a vector of them, not by {}", to_string(indices));
  }
  return indices.shape;
}

// A list's type says what holds of every element that it can be given, so it never changes with a
// write and a loop's types settle at once.
Types same_list(const Inference& in) {
  return {Type::list(list_operand(in).dtype, in.type(0).shape)};
}

Types written_type(const Inference& in) {
  index_shape(in);
  Type list = same_list(in)[0];
  const Type& values = in.array(2);
  if (values.dtype != list.dtype) {
    fail("cannot write {} to a list of {}", to_string(values), dtype_name(list.dtype));
  }
  return {list};
}

/// Takes the list, the indices and, optionally, the shape of an element.
Types read_type(const Inference& in) {
  const Type& list = list_operand(in);
  std::optional<Dims> element = list.shape;
  if (in.size() > 2) {
    std::optional<Dims> given = in.partial_ints(2);
    for (size_t i = 0; given && i < given->size(); ++i)
      (*given)[i] = std::max((*given)[i], kUnknown);
    if (!ir::compatible(element, given))
      fail("cannot read the shape {} from a {}", to_string(*given), to_string(list));
    element = ir::refine(element, given);
  }
  const std::optional<Dims>& leading = index_shape(in);
  if (!leading || !element) return {{list.dtype}};
  return {{list.dtype, join(*leading, *element)}};
}

const Op kNew(
    {.name = "list_new",
     .attributes = {{"types", kTypes}, {"growing", kInt}, {"write_once", kInt}, {"uniform", kInt}},
     .flags = kStopsGradient,
     .infer = [](const Inference& in) {
       if (!is_integer(in.array(0).dtype)) fail("a list's size must be an integer");
       return in.attributes.get<Types>("types");
     }});

const Op kSize({.name = "list_size",
                .flags = kStopsGradient,
                .infer = [](const Inference& in) -> Types {
                  list_operand(in);
                  return {{DType::kInt64, Dims()}};
                }});

extern const Op kAccumulate;

Tensor read_vjp(Vjp& v) { return kAccumulate({v.running(), v.input(1), v.cotangent()}); }

const Op kRead({.name = "list_read", .infer = read_type, .vjp = read_vjp});

// The next four work on cotangents, where an element that is missing, past the end too, is zero.

const Op kReadOrZero({.name = "list_read_or_zero", .infer = read_type, .vjp = read_vjp});

Tensor values_cotangent(Vjp& v) {
  return kReadOrZero({v.cotangent(), v.input(1), shape_part(v.input(2), early_rank(v.input(1)))});
}

const Op kAccumulate(
    {.name = "list_accumulate", .flags = kUpdates, .infer = written_type, .vjp = [](Vjp& v) {
       return v.operand == 0 ? v.cotangent() : values_cotangent(v);
     }});

const Op kClear({.name = "list_clear", .flags = kUpdates, .infer = same_list, .vjp = [](Vjp& v) {
                   return kClear({v.cotangent(), v.input(1)});
                 }});

const Op kAdd({.name = "list_add", .flags = kUpdates, .infer = same_list, .vjp = [](Vjp& v) {
                 return v.cotangent();
               }});

const Op kWrite(
    {.name = "list_write", .flags = kUpdates, .infer = written_type, .vjp = [](Vjp& v) {
       return v.operand == 0 ? kClear({v.cotangent(), v.input(1)}) : values_cotangent(v);
     }});

}  // namespace

Tensor ops::list_new(const Tensor& size, DType dtype, const ListOptions& options) {
  return kNew({size}, {{"types", Types{Type::list(dtype, options.element_shape)}},
                       {"growing", options.growing},
                       {"write_once", options.write_once},
                       {"uniform", options.uniform}});
}

Tensor ops::list_size(const Tensor& list) { return kSize({list}); }

Tensor ops::list_read(const Tensor& list, const Tensor& indices, const Tensor& element_shape) {
  return element_shape.defined() ? kRead({list, indices, element_shape}) : kRead({list, indices});
}

Tensor ops::list_write(const Tensor& list, const Tensor& indices, const Tensor& values) {
  return kWrite({list, indices, values});
}

Tensor ops::list_stack(const Tensor& list, const Tensor& element_shape) {
  return list_read(list, arange(0, list_size(list)), element_shape);
}

Tensor ops::add_cotangents(const Tensor& a, const Tensor& b) {
  return a.kind() == Kind::kList ? kAdd({a, b}) : a + b;
}

Tensor ir::zero_cotangent(const Tensor& x) {
  if (x.kind() != Kind::kList) return zeros_like(x);
  return list_new(scalar(0, DType::kInt64), x.dtype());
}

}  // namespace pullback
