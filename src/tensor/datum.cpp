#include "tensor/datum.h"

#include "tensor/heap.h"

namespace pullback {
namespace {

void detach_array(Array& array) {
  const Allocator* owner = array.buffer->allocator;
  const bool private_already = array.buffer.exclusive() &&
                               (owner == &heap() || owner == &recycling_heap()) &&
                               array.contiguous() && array.byte_size() == array.buffer->size;
  if (!private_already) array = clone(array, array.dtype, recycling_heap());
}

}  // namespace

ListData& List::edit() {
  if (data_.use_count() > 1) {
    counters().copied_list_elements += static_cast<int64_t>(data_->elements.size());
    data_ = std::make_shared<ListData>(*data_);
  }
  return *data_;
}

Datum detach(Datum datum) {
  if (auto* array = std::get_if<Array>(&datum)) {
    detach_array(*array);
  } else if (auto* list = std::get_if<List>(&datum)) {
    for (Array& element : list->edit().elements) {
      if (element.defined()) detach_array(element);
    }
  }
  return datum;
}

}  // namespace pullback
