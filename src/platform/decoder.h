#pragma once

#include <string>

namespace pullback::platform {

/// Turns a stream of text into UTF-8, by iconv.
class Decoder {
 public:
  /// `encoding` is a name that `iconv -l` lists.
  explicit Decoder(const std::string& encoding);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder();

  /// Moves `bytes` to the end of `text`, up to the first character that is invalid or incomplete.
  /// Call it with no bytes at the end of the stream, since it may be holding a character back.
  void decode(std::string& bytes, std::string& text);

 private:
  void* converter_;
};

}  // namespace pullback::platform
