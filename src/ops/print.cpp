#include "pullback/print.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ostream>

#include "graph/access.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

constexpr int64_t kGap = -1;

std::string element_text(const Array& element, int precision) {
  const DType dtype = element.dtype;
  if (dtype == DType::kString) return fmt::format("{:?}", element.to_strings()[0]);
  if (dtype == DType::kBool) return element.item() != 0 ? "true" : "false";
  if (dtype == DType::kUInt64)
    return std::to_string(static_cast<std::uint64_t>(element.to_ints()[0]));
  if (!is_float(dtype)) return std::to_string(element.to_ints()[0]);
  const double value = element.item();
  if (std::isnan(value)) return "nan";
  double shown = value;
  for (int digits = 1; digits <= precision; ++digits) {
    const std::string text = fmt::format("{:.{}e}", value, digits - 1);
    std::from_chars(text.data(), text.data() + text.size(), shown);
    if (Array::scalar(shown, dtype).item() == value) break;
  }
  return fmt::format("{}", shown);
}

class Printer {
 public:
  Printer(const Array& array, const PrintOptions& options)
      : options_(options), shortens_(array.size() > options.threshold) {
    collect(array);
    write(array.shape, 0);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  /// The indices that are shown, with `kGap` for those between the ends.
  [[nodiscard]] Dims shown(int64_t length) const {
    if (!shortens_ || length - options_.edge_items <= options_.edge_items) return iota(length);
    Dims indices = iota(options_.edge_items);
    indices.push_back(kGap);
    for (int64_t i = length - options_.edge_items; i < length; ++i) indices.push_back(i);
    return indices;
  }

  /// Where an element's whole part ends. Numbers line up there.
  [[nodiscard]] static size_t point_of(const std::string& element) {
    return element[0] == '"' ? 0 : std::min(element.find_first_of(".e"), element.size());
  }

  void collect(const Array& array) {
    if (array.rank() == 0) {
      const std::string& element = elements_.emplace_back(element_text(array, options_.precision));
      const size_t point = array.dtype == DType::kBool ? element.size() : point_of(element);
      points_.push_back(point);
      before_ = std::max(before_, point);
      after_ = std::max(after_, element.size() - point);
      return;
    }
    for (const int64_t index : shown(array.shape[0])) {
      if (index != kGap) collect(array.at(0, index));
    }
  }

  void break_line(size_t lines, size_t indent) {
    text_.erase(text_.find_last_not_of(' ') + 1);
    text_.append(lines, '\n');
    line_start_ = text_.size();
    text_.append(indent, ' ');
  }

  void write(const Dims& shape, size_t axis) {
    if (axis == shape.size()) {
      const size_t margin = before_ - points_[next_];
      const std::string& element = elements_[next_++];
      text_.append(margin, ' ')
          .append(element)
          .append(before_ + after_ - margin - element.size(), ' ');
      return;
    }
    text_ += '[';
    const size_t inner = shape.size() - axis - 1;
    bool first = true;
    for (const int64_t index : shown(shape[axis])) {
      const auto end =
          static_cast<int64_t>(text_.size() - line_start_ + 1 + before_ + after_ + shape.size());
      if (!std::exchange(first, false)) {
        text_ += ' ';
        if (inner > 0 || end > options_.line_width)
          break_line(std::max<size_t>(inner, 1), axis + 1);
      }
      if (index == kGap) {
        text_ += "...";
      } else {
        write(shape, axis + 1);
      }
    }
    text_ += ']';
  }

  const PrintOptions& options_;
  bool shortens_;
  std::vector<std::string> elements_;
  std::vector<size_t> points_;
  size_t before_ = 0;
  size_t after_ = 0;
  size_t next_ = 0;
  size_t line_start_ = 0;
  std::string text_;
};

}  // namespace

std::string to_string(const Tensor& x, const PrintOptions& options) {
  if (options.precision < 1 || options.edge_items < 1)
    fail("printing needs a digit and an item at least");
  if (!x.defined()) return "undefined";
  const std::string type = to_string(ir::type_of(x));
  if (!x.has_data())
    return x.name().empty() ? fmt::format("<{}>", type)
                            : fmt::format("<\"{}\": {}>", x.name(), type);
  if (x.kind() != Kind::kArray) return fmt::format("<{}>", type);
  return x.size() == 0 ? "[]" : Printer(ir::array_of(x), options).text();
}

std::ostream& operator<<(std::ostream& stream, const Tensor& x) { return stream << to_string(x); }

}  // namespace pullback
