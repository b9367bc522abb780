#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

// What the library and the program `pullback-hdf5` say to each other. That program is the only code
// that calls libhdf5, which may crash or hang on a damaged file.
//
//   pullback-hdf5 read LIMIT [GROUP...]   turns an HDF5 file into records of at most LIMIT bytes of
//                                         data, without the top-level GROUPs
//   pullback-hdf5 write                   turns records into an HDF5 file
namespace pullback::platform {

/// A message of the program that begins so is for the user. Any other failure means damage.
inline constexpr std::string_view kHdf5Refusal = "refused: ";

/// A group, a dataset, or an attribute of the one before it.
struct Hdf5Record {
  static constexpr std::string_view kGroup = "group", kDataset = "dataset",
                                    kAttribute = "attribute", kEnd = "end";
  // Elements that are not numbers.
  static constexpr std::string_view kPaddedText = "text";    ///< Of one width, padded with zeros.
  static constexpr std::string_view kEndedText = "strings";  ///< Each ended by a zero.

  std::string_view kind;
  /// An attribute's name, or a path without a leading slash. The root's is empty.
  std::string_view name = {};
  /// NumPy's name of a little-endian number, one of the two above, or empty for anything else.
  std::string_view element = {};
  /// libhdf5's own encoding of the type. For a write it may be empty, if `element` says enough.
  std::string_view type = {};
  /// An int64 for each axis.
  std::string_view shape = {};
  std::string_view data = {};

  /// Each field is its length in 8 bytes, and then its bytes, padded to a multiple of 8.
  template <class Write>
  void write(const Write& out) const {
    for (const auto field : kFields) {
      const std::uint64_t size = (this->*field).size();
      out(std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)));
      out(this->*field);
      out(std::string_view("\0\0\0\0\0\0\0", -size % 8));
    }
  }

  /// Takes a record off the front of `bytes`, unless they end too soon.
  static std::optional<Hdf5Record> take(std::string_view& bytes) {
    Hdf5Record record;
    for (const auto field : kFields) {
      std::uint64_t size = 0;
      if (bytes.size() < sizeof(size)) return std::nullopt;
      std::memcpy(&size, bytes.data(), sizeof(size));
      bytes.remove_prefix(sizeof(size));
      if (size > bytes.size() || size + -size % 8 > bytes.size()) return std::nullopt;
      record.*field = bytes.substr(0, size);
      bytes.remove_prefix(size + -size % 8);
    }
    return record;
  }

 private:
  static constexpr std::array kFields = {&Hdf5Record::kind,    &Hdf5Record::name,
                                         &Hdf5Record::element, &Hdf5Record::type,
                                         &Hdf5Record::shape,   &Hdf5Record::data};
};

}  // namespace pullback::platform
