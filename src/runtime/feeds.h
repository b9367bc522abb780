#pragma once

#include "graph/module.h"
#include "runtime/runner.h"

// How a session, a trainer, the C API and Python take feeds and deliver results.
namespace pullback::runtime {

/// Fails for data, and for a value of another graph.
const ir::Value* value_in(const ir::Module& graph, const Tensor& tensor);
const ir::Value* value_for(const ir::Module& graph, const Key& key);

/// The feeds with their keys looked up, in the memory of `spare`.
std::vector<Feed> resolve(const ir::Module& graph, const Feeds& feeds,
                          std::vector<Feed> spare = {});

/// The type that the feed has once it is cast. Fails if it does not fit its value.
ir::Type checked_type(const ir::Module& graph, const Feed& feed);

/// Makes the feed's data what kernels expect: aligned, and of its value's dtype.
void conform(const ir::Module& graph, Feed& feed, Allocator& allocator);

/// Copies each result, which must be an array, into the caller's memory. `destination` gives that
/// for each position, in the result's shape.
void deliver(std::span<Datum> results, FunctionRef<Array(size_t)> destination);

}  // namespace pullback::runtime
