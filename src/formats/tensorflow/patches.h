#pragma once

#include <map>
#include <string>
#include <string_view>

#include "formats/tensorflow/text_format.h"

namespace pullback::tensorflow {

/// Changes to parts of a file, binary or text. All the rest is written as it was read.
class Patches {
 public:
  /// Gives a `TensorProto` other elements.
  void replace(const protobuf::Message& tensor, const Array& value);
  /// Gives a string, which points into the file, other contents.
  void replace(std::string_view string, std::string contents);
  /// Adds fields, given in the text format, to the end of a message such as a "NodeDef".
  void append(const protobuf::Message& message, std::string_view type, const std::string& fields);

  [[nodiscard]] bool empty() const { return patches_.empty(); }

  /// Writes `file`. `encoded` is null unless that is text.
  void write(std::string_view file, const EncodedText* encoded, protobuf::ByteSink sink) const;

 private:
  struct Patch {
    enum Kind : std::uint8_t { kTensor, kString, kAppended };

    Kind kind;
    protobuf::Message old = {};
    Array value = {};
    std::string binary = {};
    std::string text = {};
  };

  [[nodiscard]] protobuf::Builder patched(const protobuf::Message& message) const;

  /// By the address of the contents that they change.
  std::map<const char*, Patch> patches_;
};

}  // namespace pullback::tensorflow
