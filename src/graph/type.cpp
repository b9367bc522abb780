#include "graph/type.h"

#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::ir {

Type type_of(const Datum& datum) {
  if (const auto* array = std::get_if<Array>(&datum)) return {array->dtype, array->shape};
  if (const auto* list = std::get_if<List>(&datum)) return Type::list((*list)->dtype);
  if (const auto* packed = std::get_if<std::shared_ptr<const Packed>>(&datum)) {
    return {(*packed)->dtype, (*packed)->shape};
  }
  return Type::none();
}

std::string to_string(const Type& type) {
  if (type.kind == Kind::kNone) return "nothing";
  return fmt::format("{}{}{}{}", type.optional ? "optional " : "",
                     type.kind == Kind::kList ? "list of " : "", short_name(type.dtype),
                     type.shape ? to_string(*type.shape) : "[...]");
}

bool compatible(const std::optional<Dims>& a, const std::optional<Dims>& b) {
  if (!a || !b) return true;
  if (a->size() != b->size()) return false;
  for (size_t i = 0; i < a->size(); ++i) {
    if ((*a)[i] != (*b)[i] && (*a)[i] != kUnknown && (*b)[i] != kUnknown) return false;
  }
  return true;
}

std::optional<Dims> refine(const std::optional<Dims>& a, const std::optional<Dims>& b) {
  if (!a || !b) return a ? a : b;
  Dims shape = *a;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == kUnknown) shape[i] = (*b)[i];
  }
  return shape;
}

std::optional<Type> widen(const Type& a, const Type& b) {
  if (a.kind == Kind::kNone || b.kind == Kind::kNone) {
    Type wide = a.kind == Kind::kNone ? b : a;
    wide.optional = wide.kind != Kind::kNone;
    return wide;
  }
  if (a.kind != b.kind || a.dtype != b.dtype) return std::nullopt;
  Type wide{a.dtype, std::nullopt, a.kind, a.optional || b.optional};
  if (a.shape && b.shape && a.shape->size() == b.shape->size()) {
    wide.shape = a.shape;
    for (size_t i = 0; i < a.shape->size(); ++i) {
      if ((*a.shape)[i] != (*b.shape)[i]) (*wide.shape)[i] = kUnknown;
    }
  }
  return wide;
}

Dims broadcast(const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims shape = a.size() < b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& length = shape[shape.size() - shorter.size() + i];
    const int64_t other = shorter[i];
    if (other == 1 || other == length) continue;
    if (length == 1 || length == kUnknown) {
      length = other;
    } else if (other != kUnknown) {
      fail("cannot broadcast {} with {}", to_string(a), to_string(b));
    }
  }
  return shape;
}

}  // namespace pullback::ir
