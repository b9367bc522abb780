#include "data/text_list.h"

#include <numeric>
#include <vector>

namespace pullback::data {

void TextList::Writer::append(std::string_view text) {
  const int64_t span[] = {byte_count_, std::ssize(text)};
  spans_.append(span, sizeof(span));
  bytes_.append(text.data(), text.size());
  byte_count_ += std::ssize(text);
  ++count_;
}

TextList TextList::Writer::finish() {
  TextList list;
  list.bytes_ = bytes_.finish(DType::kUInt8, {byte_count_});
  list.spans_ = spans_.finish(DType::kInt64, {count_, 2});
  return list;
}

std::string TextList::operator[](int64_t index) const {
  const Array span = spans_.gather({&index, 1});
  std::vector<int64_t> positions(span.as<int64_t>()[1]);
  if (positions.empty()) return {};
  std::iota(positions.begin(), positions.end(), span.as<int64_t>()[0]);
  return {bytes_.gather(positions).as<char>(), positions.size()};
}

}  // namespace pullback::data
