#pragma once

#include <vector>

#include "arguments.h"
#include "pullback/data.h"
#include "pullback/loss.h"

// What the bindings of data, training and evaluation share.
namespace pullback::python {

/// A value of `graph` from its name or itself; undefined for `None`.
Tensor value_in(const Graph& graph, nb::handle key);
Tensors values_in(const Graph& graph, nb::handle keys);

/// From a name, a `Loss`, a function, an `Objective`, a list of objectives or a dict from outputs
/// to losses.
std::vector<Objective> objectives_from(const Graph& graph, nb::handle loss, nb::handle output,
                                       std::optional<bool> from_logits);

/// Labels or masks as one object for each of `outputs`. For several they come as a list, or as a
/// dict by output.
std::vector<nb::object> for_each_output(nb::handle object, const Tensors& outputs);

/// Data that keeps its dtype, and `None` as undefined.
Tensor data_from(nb::handle object);
Feeds feeds_from(nb::handle object);

/// From a `Dataset`, a tuple (feeds, labels), or an iterable of those or a function that gives one.
Dataset dataset_from(nb::handle object, const Tensors& outputs);

using AnyDict = nb::typed<nb::dict, nb::str, nb::any>;

template <class Entries>
AnyDict to_dict(const Entries& entries) {
  nb::dict dict;
  for (const auto& entry : entries) dict[nb::cast(entry.first)] = nb::cast(entry.second);
  return nb::borrow<AnyDict>(dict);
}

void bind_evaluation(nb::module_& module);
void bind_tasks(nb::module_& module);
void bind_transfer(nb::module_& module);

}  // namespace pullback::python
