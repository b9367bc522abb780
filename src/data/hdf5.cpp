#include "data/hdf5.h"

#include <algorithm>
#include <cstring>

#include "data/storage.h"
#include "platform/child_process.h"
#include "platform/hdf5/records.h"
#include "pullback/limits.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

using platform::Hdf5Record;

constexpr const char* kDamaged = "the HDF5 data is damaged or truncated";

std::string run_program(std::vector<std::string> arguments, std::string_view input,
                        std::string_view failure) {
  const std::filesystem::path program = platform::helper_program("pullback-hdf5");
  if (program.empty()) {
    fail(
        "reading HDF5 needs the program pullback-hdf5, which is built along with the library if "
        "the package libhdf5-dev is installed");
  }
  arguments.insert(arguments.begin(), program.string());
  platform::ChildProcess child(std::move(arguments), input);
  if (!child.started()) fail("cannot start {}", program.string());
  std::string output;
  output.reserve(input.size() + (1 << 17));
  while (child.read(output) != 0) MemoryBudget::require_room(output.size());
  std::string errors;
  if (child.wait(errors)) return output;
  if (errors.starts_with(platform::kHdf5Refusal))
    fail("{}", errors.substr(platform::kHdf5Refusal.size()));
  // These are the dynamic linker's words for a library that is missing.
  if (errors.find("shared librar") != std::string::npos) fail("{}", errors);
  fail("{}", failure);
}

}  // namespace

void Hdf5Value::hold(std::string bytes) {
  const auto held = std::make_shared<const std::string>(std::move(bytes));
  data_ = *held;
  owner_ = held;
}

Hdf5Value Hdf5Value::from_floats(const Array& values) {
  Hdf5Value value;
  value.element_ = dtype_name(values.dtype);
  value.shape_ = values.shape;
  return value.replaced(values);
}

Hdf5Value Hdf5Value::from_text(std::string_view text) {
  Hdf5Value value;
  value.element_ = Hdf5Record::kEndedText;
  value.hold(std::string(text) + '\0');
  return value;
}

Hdf5Value Hdf5Value::from_texts(const std::vector<std::string>& texts) {
  size_t width = 1;
  for (const std::string& text : texts) width = std::max(width, text.size());
  std::string bytes;
  for (const std::string& text : texts) bytes.append(text).append(width - text.size(), '\0');
  Hdf5Value value;
  value.element_ = Hdf5Record::kPaddedText;
  value.shape_ = {std::ssize(texts)};
  value.hold(std::move(bytes));
  return value;
}

Array Hdf5Value::array(bool bfloat16) const {
  if (element_ == Hdf5Record::kPaddedText || element_ == Hdf5Record::kEndedText)
    return Array::from_strings(texts(), shape_);
  if (element_.empty() && !bfloat16) fail("its elements are neither numbers nor strings");
  const DType dtype = element_.empty() ? DType::kBFloat16 : parse_dtype(element_);
  if (!is_float(dtype) && !is_integer(dtype)) fail(kDamaged);
  check_length(std::ssize(data_), byte_count(dtype, shape_));
  return Array::borrow(data_.data(), dtype, shape_, owner_);
}

std::vector<std::string> Hdf5Value::texts() const {
  const auto count = static_cast<size_t>(product(shape_));
  const bool is_ended = element_ == Hdf5Record::kEndedText;
  if (count > 0 && !is_ended && element_ != Hdf5Record::kPaddedText) fail("it holds no strings");
  if (count > data_.size()) fail(kDamaged);
  std::vector<std::string> texts;
  for (std::string_view rest = data_; texts.size() < count;) {
    const std::string_view next = is_ended ? rest : rest.substr(0, data_.size() / count);
    const size_t length = texts.emplace_back(next.substr(0, next.find('\0'))).size();
    rest.remove_prefix(is_ended ? std::min(length + 1, rest.size()) : next.size());
  }
  return texts;
}

std::string Hdf5Value::text() const {
  std::vector<std::string> all = texts();
  if (all.size() != 1) fail("it holds {} strings, not one", all.size());
  return std::move(all[0]);
}

Hdf5Value Hdf5Value::replaced(const Array& values, bool bfloat16) const {
  if (values.shape != shape_)
    fail("it has the shape {}, not {}", to_string(shape_), to_string(values.shape));
  const auto held = std::make_shared<const Array>(
      clone(values, element_.empty() && bfloat16 ? DType::kBFloat16 : parse_dtype(element_)));
  Hdf5Value copy = *this;
  copy.data_ = {held->as<char>(), held->byte_size()};
  copy.owner_ = held;
  return copy;
}

Hdf5File Hdf5File::read(std::string_view bytes, const std::vector<std::string>& skipped) {
  if (!bytes.starts_with(kMagic)) fail("it is not an HDF5 file");
  const Limits most = limits();
  // What is not compressed is no concern of the limit on unpacking.
  int64_t limit = std::max(most.unpacked, std::ssize(bytes));
  if (most.memory > 0) limit = std::min(limit, most.memory);
  std::vector<std::string> arguments{"read", std::to_string(limit)};
  arguments.insert(arguments.end(), skipped.begin(), skipped.end());
  return from_records(run_program(std::move(arguments), bytes, kDamaged));
}

Hdf5File Hdf5File::from_records(std::string records) {
  const auto owner = std::make_shared<const std::string>(std::move(records));
  Hdf5File file;
  Hdf5Object* object = &file.objects[""];
  for (std::string_view rest = *owner;;) {
    const std::optional<Hdf5Record> record = Hdf5Record::take(rest);
    if (!record) fail(kDamaged);
    if (record->kind == Hdf5Record::kEnd) return file;
    const bool is_attribute = record->kind == Hdf5Record::kAttribute;
    if (!is_attribute) object = &file.objects[std::string(record->name)];
    if (record->kind == Hdf5Record::kGroup) continue;
    object->is_dataset |= !is_attribute;
    Hdf5Value& value = is_attribute ? object->attributes[std::string(record->name)] : object->value;
    value.element_ = record->element;
    value.type_ = record->type;
    value.shape_ = Dims(record->shape.size() / sizeof(int64_t), 0);
    record->shape.copy(reinterpret_cast<char*>(value.shape_.data()),
                       value.shape_.size() * sizeof(int64_t));
    if (std::ranges::any_of(value.shape_, [](int64_t length) { return length < 0; }))
      fail(kDamaged);
    value.data_ = record->data;
    value.owner_ = owner;
  }
}

std::string Hdf5File::bytes() const {
  std::string records;
  const auto append = [&](std::string_view piece) { records += piece; };
  const auto add = [&](std::string_view kind, std::string_view name, const Hdf5Value& value) {
    const std::string_view shape(reinterpret_cast<const char*>(value.shape_.data()),
                                 value.shape_.size() * sizeof(int64_t));
    Hdf5Record{kind, name, value.element_, value.type_, shape, value.data_}.write(append);
  };
  // A path sorts before those below it.
  for (const auto& [path, object] : objects) {
    add(object.is_dataset ? Hdf5Record::kDataset : Hdf5Record::kGroup, path, object.value);
    for (const auto& [name, value] : object.attributes) add(Hdf5Record::kAttribute, name, value);
  }
  add(Hdf5Record::kEnd, "", {});
  std::string image = run_program({"write"}, records, "libhdf5 cannot write it");
  if (!image.starts_with(kMagic)) fail("libhdf5 cannot write it");
  return image;
}

const Hdf5Object* Hdf5File::find(std::string_view path) const {
  const auto found = objects.find(path);
  return found == objects.end() ? nullptr : &found->second;
}

const Hdf5Value* Hdf5File::attribute(std::string_view path, std::string_view name) const {
  const Hdf5Object* object = find(path);
  if (object == nullptr) return nullptr;
  const auto found = object->attributes.find(name);
  return found == object->attributes.end() ? nullptr : &found->second;
}

void Hdf5File::remove(const std::string& path) {
  objects.erase(path);
  objects.erase(objects.lower_bound(path + '/'), objects.lower_bound(path + char{'/' + 1}));
}

}  // namespace pullback::data
