#include "data/frame_records.h"

#include <algorithm>

#include "data/json_records.h"
#include "data/table.h"
#include "graph/access.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

constexpr int64_t kBlockRows = 256;

void append_cell(std::string& json, DType dtype, const std::string& text) {
  if (dtype == DType::kString) return append_json_string(json, text);
  if (text.ends_with("nan")) {
    json += "NaN";
  } else {
    json += text == "inf" ? "Infinity" : text == "-inf" ? "-Infinity" : text;
  }
}

}  // namespace

FrameText::FrameText(ArrowArrayStream* stream, const NamedArrays& columns) {
  if (stream != nullptr) {
    names = stream_.emplace(*stream).names;
    dtypes = stream_->dtypes;
  }
  for (const auto& [name, tensor] : columns) {
    const Array& column = columns_.emplace_back(ir::array_of(tensor));
    if (column.shape != Dims{columns_[0].size()}) {
      fail("the column \"{}\" is {}, not a vector of {}", name, describe(column),
           columns_[0].size());
    }
    names.push_back(name);
    dtypes.push_back(column.dtype == DType::kString ? std::nullopt : std::optional(column.dtype));
  }
  if (names.empty()) fail("it has no columns");
}

bool FrameText::append_row(std::string& text) {
  const size_t start = text.size();
  text += '[';
  const bool in_columns = !columns_.empty() && row_ < columns_[0].size();
  const bool found = stream_ ? stream_->append_row(text) : in_columns;
  if (!columns_.empty() && found != in_columns)
    fail("it has {} rows than the {} of \"{}\"", found ? "more" : "fewer", columns_[0].size(),
         names.back());
  if (!found) {
    text.resize(start);
    return false;
  }
  if (row_ % kBlockRows == 0) {
    block_.clear();
    for (const Array& column : columns_)
      block_.push_back(
          element_texts(column.narrowed(0, row_, std::min(kBlockRows, column.size() - row_))));
  }
  for (size_t i = 0; i < columns_.size(); ++i) {
    const std::string& cell = block_[i][row_ % kBlockRows];
    if (!is_utf8(cell)) fail("row {}: \"{:.60}\" is not UTF-8", row_, printable(cell));
    if (text.size() > start + 1) text += ',';
    append_cell(text, columns_[i].dtype, cell);
  }
  text += "]\n";
  ++row_;
  return true;
}

bool FrameText::read_more(std::string& text) {
  constexpr size_t kPart = 1 << 18;
  const size_t before = text.size();
  while (!ended_ && text.size() < before + kPart) ended_ = !append_row(text);
  return text.size() > before;
}

std::unique_ptr<Records> frame_records(const std::string& path, ArrowArrayStream* stream,
                                       const NamedArrays& columns) {
  std::unique_ptr<Records> records;
  located(path, [&] {
    FrameText frame(stream, columns);
    std::string heading;
    for (const std::string& name : frame.names)
      append_json_string(heading += heading.empty() ? '[' : ',', name);
    records = read_named_json_rows(path, heading + ']', [&](std::string& text, int64_t /*line*/) {
      return frame.read_more(text);
    });
    records->dtypes = std::move(frame.dtypes);
  });
  return records;
}

}  // namespace pullback::data
