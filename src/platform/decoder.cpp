#include "platform/decoder.h"

#include <iconv.h>

#include <cstdint>

#include "pullback/error.h"

namespace pullback::platform {

Decoder::Decoder(const std::string& encoding) : converter_(iconv_open("UTF-8", encoding.c_str())) {
  if (reinterpret_cast<std::intptr_t>(converter_) == -1)
    throw Error("the encoding \"" + encoding + "\" is unknown; `iconv -l` lists the names");
}

Decoder::~Decoder() { iconv_close(converter_); }

void Decoder::decode(std::string& bytes, std::string& text) {
  size_t left = bytes.size();
  size_t room = 4 * (left + 4);
  text.resize(text.size() + room);
  char* from = bytes.data();
  char* to = text.data() + text.size() - room;
  iconv(converter_, bytes.empty() ? nullptr : &from, &left, &to, &room);
  text.resize(text.size() - room);
  bytes.erase(0, bytes.size() - left);
}

}  // namespace pullback::platform
