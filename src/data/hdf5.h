#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/array.h"

// HDF5 files as plain values. libhdf5 runs in a process of its own (platform/hdf5), so any number
// of threads may use these, and a file that crashes it gives an error.
namespace pullback::data {

/// What a dataset or an attribute holds. Copies share their bytes.
class Hdf5Value {
 public:
  Hdf5Value() = default;
  /// `values` are float32 or float64.
  static Hdf5Value from_floats(const Array& values);
  static Hdf5Value from_text(std::string_view text);
  /// A vector of strings of one width, as NumPy has them.
  static Hdf5Value from_texts(const std::vector<std::string>& texts);

  /// Numbers or strings. Any other elements of two bytes count as `bfloat16` if that is asked for.
  [[nodiscard]] Array array(bool bfloat16 = false) const;
  /// The strings of an array of any shape. An empty array may have any type.
  [[nodiscard]] std::vector<std::string> texts() const;
  /// The only string.
  [[nodiscard]] std::string text() const;
  /// A copy of the same type and shape that holds `values`.
  [[nodiscard]] Hdf5Value replaced(const Array& values, bool bfloat16 = false) const;

 private:
  friend class Hdf5File;

  void hold(std::string bytes);

  // As in `platform::Hdf5Record`.
  std::string element_;
  std::string type_;
  Dims shape_;
  std::string_view data_;
  std::shared_ptr<const void> owner_;
};

/// A group or a dataset.
struct Hdf5Object {
  bool is_dataset = false;
  Hdf5Value value = {};
  std::map<std::string, Hdf5Value, std::less<>> attributes = {};
};

class Hdf5File {
 public:
  static constexpr std::string_view kMagic = "\x89HDF\r\n\x1a\n";

  /// Reads all of a file but the top-level groups that are `skipped`. Fails for a link, a virtual
  /// or external data set, a filter other than gzip's, and sizes that the file or the limits rule
  /// out.
  static Hdf5File read(std::string_view bytes, const std::vector<std::string>& skipped = {});

  /// The bytes of a new file, without compression.
  [[nodiscard]] std::string bytes() const;

  /// Null if there is none.
  [[nodiscard]] const Hdf5Object* find(std::string_view path) const;
  [[nodiscard]] const Hdf5Value* attribute(std::string_view path, std::string_view name) const;
  /// Removes an object and all below it.
  void remove(const std::string& path);

  /// By their paths, without a leading slash. The root's is empty.
  std::map<std::string, Hdf5Object, std::less<>> objects;

 private:
  static Hdf5File from_records(std::string records);
};

}  // namespace pullback::data
