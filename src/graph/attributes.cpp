#include "graph/attributes.h"

#include <algorithm>

#include "tensor/fail.h"

namespace pullback::ir {
namespace {

template <class T>
requires std::is_scalar_v<T>
void append(std::string& key, T value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

void append(std::string& key, const std::string& text) {
  append(key, text.size());
  key += text;
}

void append(std::string& key, const Dims& values) {
  append(key, values.size());
  for (const int64_t value : values) append(key, value);
}

void append(std::string& key, const Types& types) {
  append(key, types.size());
  for (const Type& type : types) append(key, to_string(type));
}

void append(std::string& key, const std::shared_ptr<Object>& object) {
  append(key, reinterpret_cast<std::uintptr_t>(object.get()));
}

void append(std::string& key, const Array& array) {
  append(key, array.dtype);
  append(key, array.shape);
  if (array.dtype == DType::kString) {
    for (const std::string& text : array.to_strings()) append(key, text);
  } else {
    key.append(contiguous(array).as<const char>(), array.byte_size());
  }
}

}  // namespace

Attributes::Attributes(std::initializer_list<Entry> entries)
    : entries_(std::make_shared<std::vector<Entry>>(entries)) {}
Attributes::Attributes(const Attributes&) = default;
Attributes::Attributes(Attributes&&) noexcept = default;
Attributes& Attributes::operator=(const Attributes&) = default;
Attributes& Attributes::operator=(Attributes&&) noexcept = default;
Attributes::~Attributes() = default;

const Attribute& Attributes::at(std::string_view name) const {
  for (const Entry& entry : entries()) {
    if (entry.name == name) return entry.value;
  }
  fail("the attribute \"{}\" is missing", name);
}

int64_t Attributes::integer(std::string_view name) const { return get<int64_t>(name); }

Attributes Attributes::with(std::string_view name, Attribute value) const {
  std::vector<Entry> changed(entries().begin(), entries().end());
  auto entry = std::ranges::find(changed, name, &Entry::name);
  if (entry == changed.end()) entry = changed.insert(entry, {name});
  entry->value = std::move(value);
  Attributes result;
  result.entries_ = std::make_shared<std::vector<Entry>>(std::move(changed));
  return result;
}

void Attributes::append_key(std::string& key) const {
  for (const Entry& entry : entries()) {
    key += entry.name;
    std::visit([&](const auto& value) { append(key, value); }, entry.value);
  }
}

}  // namespace pullback::ir
