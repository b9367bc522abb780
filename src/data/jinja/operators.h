#pragma once

#include "data/jinja/object.h"

// Python's operators, and Jinja's rules for attributes and items.
namespace pullback::data::jinja {

bool equal(Workspace& space, const Object& a, const Object& b);
/// `relation` is one of `==`, `!=`, `<`, `<=`, `>`, `>=`, `in` and `not in`.
bool compare(Workspace& space, std::string_view relation, const Object& a, const Object& b);
/// `sign` is one of `+`, `-`, `*`, `/`, `//`, `%`, `**` and `~`.
Object arithmetic(Workspace& space, std::string_view sign, const Object& a, const Object& b);

/// The value of a dict's key, or null.
const Object* lookup(Workspace& space, const Object& dict, const Object& key);
/// `object.name`, which prefers a method to an item, and `object[key]`, which prefers the item.
Object attribute(Workspace& space, const Object& object, std::string_view name);
Object item(Workspace& space, const Object& object, const Object& key);
Object slice(Workspace& space, const Object& object, const Object& start, const Object& stop,
             const Object& step);

int64_t length(Workspace& space, const Object& object);
/// What a loop over `object` visits. This uses a generator up.
std::span<const Object> iterate(Workspace& space, const Object& object);
/// A dict's keys with their values.
Objects pairs_of(Workspace& space, const Object& dict);

}  // namespace pullback::data::jinja
