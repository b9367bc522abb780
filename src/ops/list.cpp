#include "ops/list.h"

#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "ops/batching.h"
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
// write and a loop's types need no widening.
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

/// What the list and the optional operand `i` say of an element's shape.
std::optional<Dims> element_shape(const Inference& in, size_t i) {
  const Type& list = list_operand(in);
  std::optional<Dims> given = i < in.size() ? in.partial_ints(i) : std::nullopt;
  if (!given) return list.shape;
  for (int64_t& length : *given) length = std::max(length, kUnknown);
  if (!ir::compatible(list.shape, given))
    fail("cannot read the shape {} from a {}", to_string(*given), to_string(list));
  return ir::refine(list.shape, given);
}

/// Takes the list, the indices and, optionally, the shape of an element.
Types read_type(const Inference& in) {
  const std::optional<Dims> element = element_shape(in, 2);
  const std::optional<Dims>& leading = index_shape(in);
  if (!leading || !element) return {{in.type(0).dtype}};
  return {{in.type(0).dtype, join(*leading, *element)}};
}

Tensors batch_whole(Batching& b) { return b.apply(); }

Tensors batch_new(Batching& b) {
  Types types = b.attributes.get<Types>("types");
  if (types[0].shape)
    types[0].shape->insert(0, ir::known_ints(b.count).value_or(Dims{kUnknown})[0]);
  const Attributes attributes = b.attributes.with("types", types);
  if (b.op.is(ops::kListSplit)) b.inputs[0] = b.rows(0);
  return Batching{b.op, attributes, b.inputs}.apply();
}

/// Makes optional operand `i` tell the batch's length too, for elements that were never written.
void give_element_shape(Batching& b, size_t i) {
  if (i < b.inputs.size()) {
    b.inputs[i] = b.leading(b.inputs[i]);
  } else if (b.inputs[0].has_rank()) {
    b.inputs.push_back(b.leading(Tensor::from(Shape(b.inputs[0].rank() - 1, kUnknown))));
  }
}

Tensors batch_read(Batching& b) {
  give_element_shape(b, 2);
  const Tensor elements = b.apply()[0];
  return {b.inputs[1].rank() == 0 ? elements : swapaxes(elements, 0, 1)};
}

Tensors batch_write(Batching& b) {
  if (b.inputs.size() > 2)
    b.inputs[2] = b.inputs[1].rank() == 0 ? b.rows(2) : swapaxes(b.rows(2), 0, 1);
  return b.apply();
}

Tensor read_vjp(Vjp& v) { return kListAccumulate({v.running(), v.input(1), v.cotangent()}); }

// The next four work on cotangents, where an element that is missing, past the end too, is zero.

Tensor values_cotangent(Vjp& v) {
  return kListReadOrZero(
      {v.cotangent(), v.input(1), shape_part(v.input(2), early_rank(v.input(1)))});
}

Attributes list_attributes(DType dtype, const ListOptions& options) {
  return {{"types", Types{Type::list(dtype, options.element_shape)}},
          {"growing", options.growing},
          {"write_once", options.write_once},
          {"uniform", options.uniform}};
}

}  // namespace

const Op ops::kListNew(
    {.name = "list_new",
     .attributes = {{"types", kTypes}, {"growing", kInt}, {"write_once", kInt}, {"uniform", kInt}},
     .flags = kStopsGradient | kListOp,
     .infer =
         [](const Inference& in) {
           if (!is_integer(in.array(0).dtype)) fail("a list's size must be an integer");
           return in.attributes.get<Types>("types");
         },
     .batch = batch_new});

const Op ops::kListSize({.name = "list_size",
                         .flags = kStopsGradient | kListOp,
                         .infer = [](const Inference& in) -> Types {
                           list_operand(in);
                           return {{DType::kInt64, Dims()}};
                         },
                         .batch = batch_whole});

const Op ops::kListRead({.name = "list_read",
                         .flags = kListOp,
                         .infer = read_type,
                         .vjp = read_vjp,
                         .batch = batch_read});

const Op ops::kListReadOrZero({.name = "list_read_or_zero",
                               .flags = kListOp,
                               .infer = read_type,
                               .vjp = read_vjp,
                               .batch = batch_read});

const Op ops::kListAccumulate(
    {.name = "list_accumulate",
     .flags = kUpdates | kListOp,
     .infer = written_type,
     .vjp = [](Vjp& v) { return v.operand == 0 ? v.cotangent() : values_cotangent(v); },
     .batch = batch_write});

const Op ops::kListClear({.name = "list_clear",
                          .flags = kUpdates | kListOp,
                          .infer = same_list,
                          .vjp =
                              [](Vjp& v) {
                                return kListClear({v.cotangent(), v.input(1)});
                              },
                          .batch = batch_whole});

const Op ops::kListAdd({.name = "list_add",
                        .flags = kUpdates | kListOp,
                        .infer = same_list,
                        .vjp = [](Vjp& v) { return v.cotangent(); },
                        .batch = batch_whole});

const Op ops::kListWrite(
    {.name = "list_write",
     .flags = kUpdates | kListOp,
     .infer = written_type,
     .vjp =
         [](Vjp& v) {
           return v.operand == 0 ? kListClear({v.cotangent(), v.input(1)}) : values_cotangent(v);
         },
     .batch = batch_write});

const Op ops::kListSplit({.name = "list_split",
                          .attributes = {{"types", kTypes},
                                         {"growing", kInt},
                                         {"write_once", kInt},
                                         {"uniform", kInt},
                                         {"axis", kInt}},
                          .flags = kListOp,
                          .infer =
                              [](const Inference& in) {
                                index_shape(in);
                                in.common_dtype(0, 0);
                                return in.attributes.get<Types>("types");
                              },
                          .vjp =
                              [](Vjp& v) {
                                return kListUnsplit(
                                    {v.cotangent(), v.input(1), shape_of(v.input())},
                                    {{"axis", v.attributes.integer("axis")}});
                              },
                          .batch = batch_new});

/// Joins a cotangent's elements. Takes the list, their lengths and the shape of the result.
const Op ops::kListUnsplit({.name = "list_unsplit",
                            .attributes = {{"axis", kInt}},
                            .flags = kListOp,
                            .infer = [](const Inference& in) -> Types {
                              return {{list_operand(in).dtype, shape_operand(in, 2)}};
                            },
                            .vjp =
                                [](Vjp& v) {
                                  return list_split(v.cotangent(), v.input(1),
                                                    v.attributes.integer("axis"));
                                },
                            .batch = [](Batching& b) -> Tensors {
                              b.inputs[2] = b.leading(b.inputs[2]);
                              return b.apply();
                            }});

const Op ops::kListConcatenate(
    {.name = "list_concatenate",
     .attributes = {{"axis", kInt}},
     .flags = kListOp,
     .infer = [](const Inference& in) -> Types {
       std::optional<Dims> shape = element_shape(in, 1);
       if (shape) (*shape)[normalize_axis(in.attributes.integer("axis"), shape->size())] = kUnknown;
       return {{in.type(0).dtype, shape}, {DType::kInt64, Dims{kUnknown}}};
     },
     .vjp =
         [](Vjp& v) {
           return list_split(v.cotangent(), v.output(1), v.attributes.integer("axis"));
         },
     .batch = [](Batching& b) -> Tensors {
       give_element_shape(b, 1);
       return b.apply();
     }});

/// A position checked against the list and counted from its front. Given such a position, the ops
/// below serve cotangents too, and their gradients need only the position.
const Op ops::kListPosition({.name = "list_position",
                             .attributes = {{"past_end", kInt}},
                             .flags = kStopsGradient | kListOp,
                             .infer = [](const Inference& in) -> Types {
                               list_operand(in);
                               index_shape(in);
                               return {{DType::kInt64, Dims()}};
                             },
                             .batch = batch_whole});

/// Takes the list, the position and the value, without which the new element is unwritten.
const Op ops::kListInsert(
    {.name = "list_insert",
     .flags = kUpdates | kListOp,
     .infer = [](const Inference& in) { return in.size() > 2 ? written_type(in) : same_list(in); },
     .vjp =
         [](Vjp& v) {
           return v.operand == 0 ? kListErase({v.cotangent(), v.input(1)}) : values_cotangent(v);
         },
     .batch = batch_write});

const Op ops::kListErase({.name = "list_erase",
                          .flags = kUpdates | kListOp,
                          .infer = same_list,
                          .vjp =
                              [](Vjp& v) {
                                return kListInsert({v.cotangent(), v.input(1)});
                              },
                          .batch = batch_whole});

const Op ops::kListResize({.name = "list_resize",
                           .flags = kUpdates | kListOp,
                           .infer =
                               [](const Inference& in) {
                                 index_shape(in);
                                 return same_list(in);
                               },
                           .vjp = [](Vjp& v) { return list_resize(v.cotangent(), v.input(1)); },
                           .batch = batch_whole});

Tensor ops::list_new(const Tensor& size, DType dtype, const ListOptions& options) {
  return kListNew({size}, list_attributes(dtype, options));
}

Tensor ops::list_unstack(const Tensor& x, const ListOptions& options) {
  const Tensor size = size_of(x, 0);
  return list_write(list_new(size, x.dtype(), options), arange(0, size), x);
}

Tensor ops::list_split(const Tensor& x, const Tensor& lengths, int64_t axis,
                       const ListOptions& options) {
  return kListSplit({x, lengths}, list_attributes(x.dtype(), options).with("axis", axis));
}

Concatenation ops::list_concatenate(const Tensor& list, int64_t axis, const Tensor& element_shape) {
  Tensors inputs{list};
  if (element_shape.defined()) inputs.push_back(element_shape);
  const Tensors results = kListConcatenate.apply(inputs, {{"axis", axis}});
  return {results[0], results[1]};
}

Tensor ops::list_insert(const Tensor& list, const Tensor& value, const Tensor& position) {
  const Tensor place =
      position.defined() ? kListPosition({list, position}, {{"past_end", true}}) : list_size(list);
  return kListInsert({list, place, value});
}

Tensor ops::list_erase(const Tensor& list, const Tensor& position) {
  const Tensor given = position.defined() ? position : scalar(-1, DType::kInt64);
  return kListErase({list, kListPosition({list, given}, {{"past_end", false}})});
}

Tensor ops::list_resize(const Tensor& list, const Tensor& size) {
  return kListResize({list, size});
}

Tensor ops::list_size(const Tensor& list) { return measure_beside(kListSize, list); }

Tensor ops::list_read(const Tensor& list, const Tensor& indices, const Tensor& element_shape) {
  return element_shape.defined() ? kListRead({list, indices, element_shape})
                                 : kListRead({list, indices});
}

Tensor ops::list_write(const Tensor& list, const Tensor& indices, const Tensor& values) {
  return kListWrite({list, indices, values});
}

Tensor ops::list_stack(const Tensor& list, const Tensor& element_shape) {
  return list_read(list, arange(0, list_size(list)), element_shape);
}

Tensor ops::list_read_or_zero(const Tensor& list, const Tensor& indices,
                              const Tensor& element_shape) {
  return element_shape.defined() ? kListReadOrZero({list, indices, element_shape})
                                 : kListReadOrZero({list, indices});
}

Tensor ops::list_accumulate(const Tensor& list, const Tensor& indices, const Tensor& values) {
  return kListAccumulate({list, indices, values});
}

Tensor ops::add_cotangents(const Tensor& a, const Tensor& b) {
  return a.kind() == Kind::kList ? kListAdd({a, b}) : a + b;
}

Tensor ir::zero_cotangent(const Tensor& x) {
  if (x.kind() != Kind::kList) return zeros_like(x);
  return list_new(scalar(0, DType::kInt64), x.dtype());
}

Tensor ir::Vjp::cotangent(size_t i) const {
  return cotangents[i].defined() ? cotangents[i] : zero_cotangent(outputs[i]);
}

Tensor ir::Vjp::running() {
  return so_far.defined() ? std::exchange(so_far, {}) : zero_cotangent(inputs[operand]);
}

}  // namespace pullback
