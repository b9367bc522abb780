#include "runtime/feeds.h"

#include "graph/access.h"
#include "graph/all_ops.h"
#include "ops/writes.h"
#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::runtime {
namespace {

[[noreturn]] void refuse(const ir::Module& graph, const Feed& feed, const std::string& cause) {
  const std::string name = graph.name_of(feed.value);
  fail("{}{}the feed for {} {}", graph.label, graph.label.empty() ? "" : ": ",
       name.empty() ? "an unnamed value" : '"' + name + '"', cause);
}

bool same_kind(DType a, DType b) {
  return a == b || (is_float(a) && is_float(b)) || (is_integer(a) && is_integer(b));
}

void conform(const ir::Module& graph, const Feed& feed, Array& array, Allocator& allocator) {
  const ir::Type& wanted = feed.value->type;
  if (!same_kind(array.dtype, wanted.dtype) || !ir::compatible(array.shape, wanted.shape)) {
    refuse(graph, feed,
           fmt::format("holds {}, but must be {}", describe(array), to_string(wanted)));
  }
  const Array cast = clone(array, wanted.dtype, allocator);
  if (is_integer(wanted.dtype)) {
    const Dims before = array.to_ints();
    const Dims after = cast.to_ints();
    // The top half of u64 reads as negative, and fits no other type.
    const bool sign_lost = (array.dtype == DType::kUInt64) != (wanted.dtype == DType::kUInt64);
    for (size_t i = 0; i < before.size(); ++i) {
      if (before[i] == after[i] && !(sign_lost && before[i] < 0)) continue;
      const std::string number = array.dtype == DType::kUInt64
                                     ? std::to_string(static_cast<std::uint64_t>(before[i]))
                                     : std::to_string(before[i]);
      refuse(graph, feed,
             fmt::format("holds {}, which does not fit {}", number, dtype_name(wanted.dtype)));
    }
  }
  array = cast;
}

}  // namespace

ir::Type checked_type(const ir::Module& graph, const Feed& feed) {
  const ir::Type& wanted = feed.value->type;
  ir::Type given = ir::type_of(feed.datum);
  if (given.kind == Kind::kNone && (wanted.optional || wanted.kind == Kind::kNone)) return wanted;
  // The output of an op that we lack has no type, and so takes any.
  if (wanted.kind == Kind::kNone && feed.value->node->is(ops::kUnsupported)) return given;
  if (given.kind == Kind::kList && wanted.kind == Kind::kList) return wanted;
  if (given.kind != wanted.kind || !same_kind(given.dtype, wanted.dtype) ||
      !ir::compatible(given.shape, wanted.shape)) {
    refuse(graph, feed, fmt::format("is {}, but must be {}", to_string(given), to_string(wanted)));
  }
  given.dtype = wanted.dtype;
  given.optional = wanted.optional;
  return given;
}

void conform(const ir::Module& graph, Feed& feed, Allocator& allocator) {
  const ir::Type& wanted = feed.value->type;
  if (wanted.kind == Kind::kNone) return;
  if (auto* array = std::get_if<Array>(&feed.datum)) {
    if (array->dtype != wanted.dtype || !array->aligned()) conform(graph, feed, *array, allocator);
  } else if (auto* list = std::get_if<List>(&feed.datum)) {
    ListData& data = list->edit();
    data.dtype = wanted.dtype;
    for (Array& element : data.elements) {
      if (element.defined() && (element.dtype != wanted.dtype || !element.aligned() ||
                                !ir::compatible(element.shape, wanted.shape))) {
        conform(graph, feed, element, allocator);
      }
    }
  }
}

const ir::Value* value_in(const ir::Module& graph, const Tensor& tensor) {
  if (ir::module_of(tensor) != &graph) {
    fail("this {} is not a value of the graph that is run", to_string(ir::type_of(tensor)));
  }
  return ir::value_of(tensor);
}

const ir::Value* value_for(const ir::Module& graph, const Key& key) {
  const auto* name = std::get_if<std::string>(&key);
  return name != nullptr ? graph.at(*name) : value_in(graph, std::get<Tensor>(key));
}

std::vector<Feed> resolve(const ir::Module& graph, const Feeds& feeds, std::vector<Feed> spare) {
  spare.clear();
  spare.reserve(feeds.size());
  for (const auto& [key, data] : feeds)
    spare.push_back({value_for(graph, key), ir::datum_of(data)});
  return spare;
}

void deliver(std::span<Datum> results, FunctionRef<Array(size_t)> destination) {
  // A result may be a view of a feed, which may in turn be another result's destination.
  for (size_t i = 0; i < results.size(); ++i) {
    const Array written = destination(i);
    for (Datum& result : results) {
      if (auto& array = std::get<Array>(result); ops::may_overlap(array, written))
        array = clone(array);
    }
  }
  for (size_t i = 0; i < results.size(); ++i) copy(std::get<Array>(results[i]), destination(i));
}

}  // namespace pullback::runtime
