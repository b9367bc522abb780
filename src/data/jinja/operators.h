#pragma once

#include "data/jinja/value.h"

// Python's operators, and Jinja's rules for attributes and items.
namespace pullback::data::jinja {

bool equal(RenderSpace& space, const JinjaValue& a, const JinjaValue& b);
/// `relation` is one of `==`, `!=`, `<`, `<=`, `>`, `>=`, `in` and `not in`.
bool compare(RenderSpace& space, std::string_view relation, const JinjaValue& a,
             const JinjaValue& b);
/// `sign` is one of `+`, `-`, `*`, `/`, `//`, `%`, `**` and `~`.
JinjaValue arithmetic(RenderSpace& space, std::string_view sign, const JinjaValue& a,
                      const JinjaValue& b);

/// The value of a dict's key, or null.
const JinjaValue* lookup(RenderSpace& space, const JinjaValue& dict, const JinjaValue& key);
/// `object.name`, which prefers a method to an item, and `object[key]`, which prefers the item.
JinjaValue attribute(RenderSpace& space, const JinjaValue& object, std::string_view name);
JinjaValue item(RenderSpace& space, const JinjaValue& object, const JinjaValue& key);
JinjaValue slice(RenderSpace& space, const JinjaValue& object, const JinjaValue& start,
                 const JinjaValue& stop, const JinjaValue& step);

int64_t length(RenderSpace& space, const JinjaValue& object);
/// What a loop over `object` visits. This uses a generator up.
std::span<const JinjaValue> iterate(RenderSpace& space, const JinjaValue& object);
/// A dict's keys with their values.
JinjaValues pairs_of(RenderSpace& space, const JinjaValue& dict);

}  // namespace pullback::data::jinja
