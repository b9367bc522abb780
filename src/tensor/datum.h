#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "tensor/array.h"

namespace pullback {

/// The contents of a list. ONNX sequences, tensor arrays and loop tapes are all this one type.
struct ListData {
  DType dtype = DType::kFloat32;
  std::vector<Array> elements;        ///< An undefined one has not been written.
  std::optional<Dims> element_shape;  ///< What every element must match; may have unknown axes.
  bool growing = true;                ///< A write past the end extends the list.
  bool write_once = false;
  bool uniform = false;  ///< The first write fixes `element_shape`.
  /// If defined, the list is a map, with one key for each element. Elements that are vectors are
  /// the columns of a table: one map for each row.
  Array keys;
};

/// A list with value semantics: it is copied when it is written while shared.
class List {
 public:
  explicit List(ListData data) : data_(std::make_shared<ListData>(std::move(data))) {}

  const ListData* operator->() const { return data_.get(); }
  const ListData& operator*() const { return *data_; }
  ListData& edit();

 private:
  std::shared_ptr<ListData> data_;
};

/// A weight that the backend has rearranged for one of its kernels.
struct Packed {
  DType dtype = DType::kFloat32;
  Dims shape;  ///< That of the weight.
  Array storage;
};

/// What a value holds when a graph runs. `std::monostate` is an empty optional or a control token.
using Datum = std::variant<std::monostate, Array, List, std::shared_ptr<const Packed>>;

/// `datum` in row-major heap memory that nothing else refers to, copied only if need be.
Datum detach(Datum datum);

}  // namespace pullback
