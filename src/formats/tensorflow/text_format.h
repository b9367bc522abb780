#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "formats/tensorflow/messages.h"

// Protobuf's text format. It is encoded as binary, so that one reader serves both.
namespace pullback::tensorflow {

struct EncodedText {
  std::string binary;
  /// The text of each inner message with its braces, and of each string with its quotes, by the
  /// offset of its contents in `binary`.
  std::map<size_t, std::string_view> sources;
};

/// The container that `text` begins like, if any.
std::optional<Container> recognize_text(std::string_view text);

/// Errors begin with `path` and the line.
EncodedText encode_text(std::string_view text, Container container, const std::string& path);

/// Encodes some fields of a message such as "NodeDef".
std::string encode_fields(std::string_view text, std::string_view type);

}  // namespace pullback::tensorflow
