#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/storage.h"

// The binary form that `Nd4j.write` and `Nd4j.saveBinary` give an array: a buffer that describes
// its shape, and then a buffer of its elements.
namespace pullback::data {

/// Reads what Java's DataOutputStream wrote. Every call fails if the bytes end too soon.
class JavaReader {
 public:
  /// `read` gives fewer bytes than it is asked for only at the end. It must outlast the reader.
  explicit JavaReader(FunctionRef<size_t(void*, size_t)> read) : read_(read) {}
  explicit JavaReader(std::string_view bytes) : rest_(bytes) {}

  /// A signed integer of `width` bytes.
  int64_t integer(size_t width);
  double real();
  std::string text();
  /// A new array of the next elements.
  Array array(DType dtype, const Dims& shape);
  /// As many of the next `size` bytes as there are.
  size_t some(void* buffer, size_t size);
  /// For bytes in memory: those that have not been read.
  [[nodiscard]] std::string_view rest() const { return rest_; }

 private:
  void fill(void* buffer, size_t size);

  std::optional<FunctionRef<size_t(void*, size_t)>> read_;
  std::string_view rest_;
};

/// The bytes that `JavaReader` reads as these values.
std::string java_integer(int64_t value, size_t width);
std::string java_real(double value);
std::string java_text(std::string_view text);
/// The elements in row-major order.
std::string java_elements(const Array& array);

/// ND4J has changed the form twice, and a version reads none that is newer than its own.
enum class Nd4jVersion : std::uint8_t {
  kIntShapes,   ///< Up to 1.0.0-beta.
  kLongShapes,  ///< Up to 1.0.0-beta3.
  kCurrent,
};

/// All that comes before an array's elements.
struct Nd4jHeader {
  Nd4jVersion version = Nd4jVersion::kCurrent;
  DType dtype = DType::kFloat32;
  Dims shape;
  Dims strides;
  /// How many elements follow. The strides reach none beyond them.
  int64_t count = 0;
};

bool starts_like_nd4j(std::string_view start);
Nd4jHeader read_nd4j_header(JavaReader& reader);
/// One array among other things.
Array read_nd4j_array(JavaReader& reader);
/// A file's only array. One in row-major order takes little memory.
RowReader read_nd4j(InputFile& input);

/// The header of a row-major array.
std::string nd4j_header(DType dtype, const Dims& shape, Nd4jVersion version);
std::string nd4j_bytes(const Array& array, Nd4jVersion version = Nd4jVersion::kCurrent);

}  // namespace pullback::data
