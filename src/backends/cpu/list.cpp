// Kernels on lists. A call's inferred types may be those of an earlier list, so shapes are checked
// here. An element may lie on a device, and stays there.
#include <algorithm>
#include <new>

#include "backends/cpu/kernels.h"
#include "backends/cpu/movement.h"
#include "tensor/budget.h"
#include "tensor/convert.h"
#include "tensor/device.h"
#include "tensor/fail.h"
#include "tensor/transfer.h"

namespace pullback::cpu {
namespace {

using ir::Call;

const ListData& list_input(const Call& call, size_t i = 0) {
  return *std::get<List>(call.inputs[i]);
}

/// Moves the first input to the output, for editing. It is copied only if it is shared.
ListData& edited_list(Call& call) {
  call.outputs[0] = std::move(call.inputs[0]);
  return std::get<List>(call.outputs[0]).edit();
}

int64_t scalar_input(Call& call, size_t i) {
  const auto values = integer_input(call, i);
  if (values.size() != 1)
    fail("a list's size or position must be one number, not {}", describe(call.input(i)));
  return values[0];
}

void resize(ListData& list, int64_t size) {
  if (size < 0 || size > INT32_MAX) fail("a list cannot have {} elements", size);
  const auto count = static_cast<size_t>(size);
  if (count > list.elements.capacity()) {
    MemoryBudget::require_room(std::max(count, 2 * list.elements.size()) * sizeof(Array));
  }
  list.elements.resize(count);
}

[[noreturn]] void fail_index(int64_t index, const ListData& list) {
  fail("index {} is out of range for a list of {} elements", index, list.elements.size());
}

/// The place of an element, which a growing list is extended to have.
Array& place(ListData& list, int64_t index, bool growing) {
  if (index < 0 || index >= INT32_MAX || (index >= std::ssize(list.elements) && !growing))
    fail_index(index, list);
  if (index >= std::ssize(list.elements)) resize(list, index + 1);
  return list.elements[index];
}

/// The element, or null if it is unwritten or past the end.
const Array* find(const ListData& list, int64_t index) {
  const bool found =
      index >= 0 && index < std::ssize(list.elements) && list.elements[index].defined();
  return found ? &list.elements[index] : nullptr;
}

/// Checks that an element of this shape may join the list.
void admit(ListData& list, const Dims& shape) {
  if (list.element_shape == shape) return;
  if (list.element_shape && !ir::compatible(list.element_shape, shape)) {
    fail("cannot put {}{} in a list whose elements have the shape {}", short_name(list.dtype),
         to_string(shape), to_string(*list.element_shape));
  }
  if (list.uniform) list.element_shape = shape;
}

ListData empty_list(const Call& call) {
  const ir::Type& type = call.attributes.get<ir::Types>("types")[0];
  return {.dtype = type.dtype,
          .element_shape = type.shape,
          .growing = call.attributes.flag("growing"),
          .write_once = call.attributes.flag("write_once"),
          .uniform = call.attributes.flag("uniform")};
}

void new_kernel(Call& call) {
  ListData list = empty_list(call);
  resize(list, scalar_input(call, 0));
  call.outputs[0] = List(std::move(list));
}

void size_kernel(Call& call) {
  *call.allocate().as<int64_t>() = std::ssize(list_input(call).elements);
}

/// What the list and the optional input `i` say of an element's shape.
std::optional<Dims> declared_shape(Call& call, size_t i) {
  const std::optional<Dims>& own = list_input(call).element_shape;
  if (i >= call.inputs.size()) return own;
  Dims given = integer_input(call, i);
  for (int64_t& length : given) length = std::max(length, kUnknown);
  if (!ir::compatible(own, given)) {
    fail("cannot read the shape {} from a list whose elements have the shape {}", to_string(given),
         to_string(*own));
  }
  return ir::refine(own, given);
}

void require_shape(const Array& element, int64_t index, const std::optional<Dims>& shape) {
  if (shape && *shape != element.shape && !ir::compatible(shape, element.shape)) {
    fail("element {} of the list is {}, but the shape {} is needed", index, describe(element),
         to_string(*shape));
  }
}

void require_known(const std::optional<Dims>& shape, int64_t index) {
  if (!shape || shape->contains(kUnknown)) {
    fail("element {} of the list was never written, and its shape is not known", index);
  }
}

/// For a result without elements, in which an unknown length might as well be zero.
Dims unknown_as_zero(Dims shape) {
  for (int64_t& length : shape) length = std::max<int64_t>(length, 0);
  return shape;
}

/// Where the elements of a list are put together: on the device, if any lies there.
Allocator& allocator_for(const Call& call, const ListData& list) {
  Allocator* device = call.environment.device_scratch;
  return device != nullptr && std::ranges::any_of(list.elements, &Array::device) ? *device
                                                                                 : call.allocator;
}

void fill_or_copy(const Array* element, const Array& destination) {
  static const int64_t kZero = 0;
  if (element != nullptr) {
    copy(*element, destination);
  } else if (destination.device() != nullptr) {
    fill_zeros(destination);
  } else {
    const Transfer fill(destination.shape, {destination.dtype, Dims(destination.rank(), 0)},
                        {destination.dtype, destination.strides});
    fill(reinterpret_cast<const std::byte*>(&kZero), destination.data);
  }
}

void read_or_zero_kernel(Call& call) {
  const ListData& list = list_input(call);
  const auto indices = integer_input(call, 1);
  const bool stacks = call.input(1).rank() == 1;
  if (const Array* element = stacks ? nullptr : find(list, indices[0])) {
    if (call.inputs.size() > 2) require_shape(*element, indices[0], declared_shape(call, 2));
    call.outputs[0] = *element;
    return;
  }
  std::optional<Dims> shape = declared_shape(call, 2);
  for (const int64_t index : indices) {
    const Array* element = find(list, index);
    if (element == nullptr || shape == element->shape) continue;
    require_shape(*element, index, shape);
    shape = element->shape;
  }
  if (!indices.empty()) require_known(shape, indices[0]);
  if (!stacks) {
    call.outputs[0] = Array::zeros(list.dtype, *shape, call.allocator);
    return;
  }
  const Dims stacked = join({std::ssize(indices)}, unknown_as_zero(shape.value_or(Dims())));
  const Array result = Array::empty(list.dtype, stacked, allocator_for(call, list));
  call.outputs[0] = result;
  if (result.size() == 0) return;
  Array row = result.at(0, 0);
  for (const int64_t index : indices) {
    fill_or_copy(find(list, index), row);
    row.data += row.byte_size();
  }
}

void read_kernel(Call& call) {
  const ListData& list = list_input(call);
  for (const int64_t index : integer_input(call, 1)) {
    if (index < 0 || index >= std::ssize(list.elements)) fail_index(index, list);
  }
  read_or_zero_kernel(call);
}

/// Calls `visit(index, value)` for the one index in input 1 or for each of them.
template <class Visit>
void for_each_value(Call& call, Visit visit) {
  const auto indices = integer_input(call, 1);
  auto& values = std::get<Array>(call.inputs[2]);
  if (call.input(1).rank() == 0) {
    visit(indices[0], std::move(values));
    return;
  }
  if (values.rank() == 0 || values.shape[0] != std::ssize(indices)) {
    fail("cannot write {} at {} indices", describe(values), indices.size());
  }
  for (size_t i = 0; i < indices.size(); ++i)
    visit(indices[i], values.at(0, static_cast<int64_t>(i)));
}

void require_distinct(std::span<const int64_t> indices) {
  if (std::ranges::adjacent_find(indices, std::greater_equal()) == indices.end()) return;
  std::vector<int64_t> sorted(indices.begin(), indices.end());
  std::ranges::sort(sorted);
  const auto twin = std::ranges::adjacent_find(sorted);
  if (twin != sorted.end()) fail("index {} is written twice at once", *twin);
}

void write_kernel(Call& call) {
  require_distinct(integer_input(call, 1));
  ListData& list = edited_list(call);
  // Even without rows, the values say what shape a later stack has.
  if (call.input(1).rank() == 1 && call.input(2).rank() > 0)
    admit(list, call.input(2).shape.sub(1));
  for_each_value(call, [&](int64_t index, Array&& value) {
    Array& element = place(list, index, list.growing);
    if (list.write_once && element.defined()) {
      fail("element {} of the list was already written, and may be written only once", index);
    }
    admit(list, value.shape);
    element = std::move(value);
  });
}

void accumulate(const Call& call, Array& total, Array value) {
  if (!total.defined()) {
    total = std::move(value);
    return;
  }
  if (total.shape != value.shape) fail("cannot add {} to {}", describe(value), describe(total));
  const bool on_device = total.device() != nullptr || value.device() != nullptr;
  Allocator& allocator = on_device ? *call.environment.device_scratch : call.allocator;
  if (!total.buffer.exclusive() || !total.dense() || total.device() != allocator.device())
    total = clone(total, {}, allocator);
  if (on_device) return total.device()->add(migrate(value, allocator), total);
  Transfer(value, total, Combine::kAdd)(value.data, total.data);
}

void accumulate_kernel(Call& call) {
  ListData& list = edited_list(call);
  for_each_value(call, [&](int64_t index, Array&& value) {
    if (list.uniform) admit(list, value.shape);
    accumulate(call, place(list, index, true), std::move(value));
  });
}

void clear_kernel(Call& call) {
  ListData& list = edited_list(call);
  for (const int64_t index : integer_input(call, 1)) {
    if (find(list, index) != nullptr) list.elements[index] = Array();
  }
}

void add_kernel(Call& call) {
  if (list_input(call, 0).elements.size() < list_input(call, 1).elements.size()) {
    std::swap(call.inputs[0], call.inputs[1]);
  }
  const std::vector<Array>& shorter = list_input(call, 1).elements;
  if (shorter.empty()) {
    call.outputs[0] = std::move(call.inputs[0]);
    return;
  }
  ListData& list = edited_list(call);
  for (size_t i = 0; i < shorter.size(); ++i) {
    if (shorter[i].defined()) accumulate(call, list.elements[i], shorter[i]);
  }
}

/// Checks that the lengths in input 1 divide an axis of `shape`, and returns that axis.
size_t divided_axis(Call& call, const Dims& shape) {
  const size_t axis = normalize_axis(call.attributes.integer("axis"), shape.size());
  const auto lengths = integer_input(call, 1);
  int64_t left = shape[axis];
  for (const int64_t length : lengths) left = length < 0 || left < 0 ? -1 : left - length;
  if (left != 0)
    fail("cannot split axis {} of the shape {} into {}", axis, to_string(shape),
         list_text(lengths));
  return axis;
}

void split_kernel(Call& call) {
  const Array& x = call.input();
  const size_t axis = divided_axis(call, x.shape);
  ListData list = empty_list(call);
  int64_t start = 0;
  for (const int64_t length : integer_input(call, 1)) {
    admit(list, list.elements.emplace_back(x.narrowed(axis, start, length)).shape);
    start += length;
  }
  call.outputs[0] = List(std::move(list));
}

void join_elements(Call& call, const Dims& shape, size_t axis, std::span<const int64_t> lengths) {
  const ListData& list = list_input(call);
  const Array result = Array::empty(list.dtype, shape, allocator_for(call, list));
  int64_t start = 0;
  for (int64_t i = 0; i < std::ssize(lengths); ++i) {
    const Array part = result.narrowed(axis, start, lengths[i]);
    const Array* element = find(list, i);
    if (element != nullptr) require_shape(*element, i, part.shape);
    fill_or_copy(element, part);
    start += lengths[i];
  }
  call.outputs[0] = result;
}

void unsplit_kernel(Call& call) {
  const Dims shape = integer_input(call, 2);
  join_elements(call, shape, divided_axis(call, shape), integer_input(call, 1));
}

void concatenate_kernel(Call& call) {
  const ListData& list = list_input(call);
  const std::optional<Dims> declared = declared_shape(call, 1);
  const auto written = std::ranges::find_if(list.elements, &Array::defined);
  if (written == list.elements.end() && !declared) {
    fail("cannot join a list that has no written element and no element shape");
  }
  if (written != list.elements.end())
    require_shape(*written, written - list.elements.begin(), declared);
  Dims shape = written != list.elements.end() ? written->shape : unknown_as_zero(*declared);
  const size_t axis = normalize_axis(call.attributes.integer("axis"), shape.size());
  const Array lengths = Array::empty(DType::kInt64, {std::ssize(list.elements)}, call.allocator);
  const std::span each(lengths.as<int64_t>(), list.elements.size());
  shape[axis] = 0;
  for (int64_t i = 0; i < std::ssize(each); ++i) {
    const Array* element = find(list, i);
    if (element != nullptr) {
      require_shape(*element, i, declared);
      require_shape(*element, i, Dims(shape.size(), kUnknown));
    } else {
      require_known(declared, i);
    }
    each[i] = (element != nullptr ? element->shape : *declared)[axis];
    shape[axis] = product({shape[axis] + each[i]});
  }
  join_elements(call, shape, axis, each);
  call.outputs[1] = lengths;
}

void position_kernel(Call& call) {
  const ListData& list = list_input(call);
  const int64_t size = std::ssize(list.elements);
  const int64_t position = scalar_input(call, 1);
  if (position < -size || position >= size + call.attributes.integer("past_end"))
    fail_index(position, list);
  *call.allocate().as<int64_t>() = position < 0 ? position + size : position;
}

void insert_kernel(Call& call) {
  ListData& list = edited_list(call);
  const int64_t position = scalar_input(call, 1);
  Array value;
  if (call.inputs.size() > 2) {
    value = std::move(std::get<Array>(call.inputs[2]));
    admit(list, value.shape);
  }
  if (position < 0 || position > std::ssize(list.elements)) resize(list, position);
  list.elements.insert(list.elements.begin() + position, std::move(value));
}

void erase_kernel(Call& call) {
  ListData& list = edited_list(call);
  const int64_t position = scalar_input(call, 1);
  if (position < 0) fail_index(position, list);
  if (position < std::ssize(list.elements)) list.elements.erase(list.elements.begin() + position);
}

void resize_kernel(Call& call) { resize(edited_list(call), scalar_input(call, 1)); }

}  // namespace

ir::Kernels list_kernels() {
  return {
      {ops::kListNew, new_kernel},
      {ops::kListSize, size_kernel},
      {ops::kListRead, read_kernel},
      {ops::kListReadOrZero, read_or_zero_kernel},
      {ops::kListWrite, write_kernel},
      {ops::kListAccumulate, accumulate_kernel},
      {ops::kListClear, clear_kernel},
      {ops::kListAdd, add_kernel},
      {ops::kListSplit, split_kernel},
      {ops::kListUnsplit, unsplit_kernel},
      {ops::kListConcatenate, concatenate_kernel},
      {ops::kListPosition, position_kernel},
      {ops::kListInsert, insert_kernel},
      {ops::kListErase, erase_kernel},
      {ops::kListResize, resize_kernel},
  };
}

}  // namespace pullback::cpu
