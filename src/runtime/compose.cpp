#include "pullback/compose.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "graph/module.h"
#include "graph/names.h"
#include "graph/rewrite.h"
#include "ops/rules.h"
#include "passes/passes.h"
#include "tensor/exact.h"

namespace pullback {
namespace {

using ir::Module;
using ir::Node;
using ir::Value;
using ir::Values;

/// A copy of another graph's slot, by which a later call finds it again.
struct CopiedSlot : ir::Slot {
  std::weak_ptr<ir::Object> original;
};

const Value* value_named(Module& module, const Key& key) {
  if (const auto* name = std::get_if<std::string>(&key)) return module.at(*name);
  const Value* value = ir::value_of(std::get<Tensor>(key));
  if (value == nullptr) fail("expected a value of the model or its name, but got data");
  return value;
}

Values outputs_named(Module& module, const std::vector<Key>& keys) {
  Values values;
  for (const Key& key : keys) values.push_back(value_named(module, key));
  return keys.empty() ? module.outputs() : values;
}

/// Gives one graph the weights of another.
class WeightCopier {
 public:
  WeightCopier(Module& source, Module& target) : source_(source), target_(target) {
    if (&source == &target) return;
    slots_ = source.copy_slots();
    for (const Node* node : target.nodes()) {
      const auto* slot = dynamic_cast<const CopiedSlot*>(ir::slot_of(node->output()));
      if (slot != nullptr) copies_[slot->original.lock().get()] = node->output();
    }
  }

  Tensor operator()(const Value* weight) {
    if (&source_ == &target_) return wrap(weight);
    const auto& original = weight->node->attributes.get<std::shared_ptr<ir::Object>>("slot");
    const Value*& copy = copies_[original.get()];
    if (copy == nullptr) {
      const auto slot = std::make_shared<CopiedSlot>();
      slot->original = original;
      static_cast<ir::Slot&>(*slot) = slots_.at(ir::slot_of(weight));
      // A key stands for a weight of the file that the graph was loaded from.
      if (target_.source) slot->key.clear();
      copy = ir::value_of(ir::stored(target_, slot, weight->type, slot->value));
      const std::string name = source_.name_of(weight);
      if (!name.empty() && target_.find(ir::scoped_name(name)) == nullptr)
        target_.bind(ir::scoped_name(name), copy);
    }
    return wrap(copy);
  }

 private:
  Module& source_;
  Module& target_;
  ir::SlotCopies slots_;
  std::unordered_map<const ir::Object*, const Value*> copies_;
};

/// A rewriter from `source` to `target` that brings the weights along.
ir::Rewriter copier(Module& source, Module& target) {
  return ir::Rewriter(target, [weights = WeightCopier(source, target)](
                                  ir::Rewriter&, const Node& node, const Tensors&) mutable {
    return node.is(ops::kStored) ? std::optional(Tensors{weights(node.output())}) : std::nullopt;
  });
}

/// `given` as a value of `target` that may stand for `input`. It is cast as a feed would be.
Tensor argument(Module& source, const Value* input, Module& target, Tensor given) {
  const ir::Type& wanted = input->type;
  const bool is_array = wanted.kind == Kind::kArray && given.kind() == Kind::kArray;
  const bool same_kind = is_float(wanted.dtype)
                             ? is_float(given.dtype())
                             : is_integer(wanted.dtype) && is_integer(given.dtype());
  if (is_array && same_kind && given.has_data()) {
    given = is_float(wanted.dtype) ? astype(given, wanted.dtype)
                                   : ir::wrap(exactly_as(ir::array_of(given), wanted.dtype));
  }
  const ir::Type type = ir::type_of(given);
  if (!wanted.optional && (type.kind != wanted.kind || type.dtype != wanted.dtype ||
                           !ir::compatible(type.shape, wanted.shape))) {
    fail("the model's \"{}\" is {}, but was given {}", source.name_of(input), to_string(wanted),
         to_string(type));
  }
  given = wrap(import_value(target, given));
  return is_array && ir::refine(type.shape, wanted.shape) != type.shape
             ? ops::ensure_shape(given, *wanted.shape)
             : given;
}

}  // namespace

Tensors call(const Graph& model, const Feeds& inputs, const std::vector<Key>& outputs) {
  Module& source = *ir::module_of(model);
  Values fed;
  Tensors given;
  for (const auto& [key, tensor] : inputs) {
    fed.push_back(value_named(source, key));
    given.push_back(tensor);
  }
  Module* target = ir::common_module(given);
  if (target == nullptr)
    return outputs.empty() ? Session(model).run(inputs) : Session(model).run(inputs, outputs);

  const Values wanted = outputs_named(source, outputs);
  passes::needed_feeds(source, fed, wanted);
  ir::Rewriter rewriter = copier(source, *target);
  for (size_t i = 0; i < fed.size(); ++i) {
    // Two inputs that are given one value stay two values to a gradient inside the model.
    rewriter.substitute(fed[i], identity(argument(source, fed[i], *target, given[i])));
  }
  return rewriter.copy(source.root(), wanted);
}

Graph cut(const Graph& model, const std::vector<Key>& inputs, const std::vector<Key>& outputs) {
  Module& source = *ir::module_of(model);
  Values fed;
  for (const Key& key : inputs) fed.push_back(value_named(source, key));
  const size_t chosen = fed.size();
  for (const Value* input : source.inputs()) {
    if (std::ranges::count(fed, input) == 0) fed.push_back(input);
  }
  const Values wanted = outputs_named(source, outputs);
  const std::vector<bool> needed = passes::needed_feeds(source, fed, wanted);

  const auto target = std::make_shared<Module>();
  target->label = source.label;
  ir::Rewriter rewriter = copier(source, *target);
  for (size_t i = 0; i < fed.size(); ++i) {
    if (i >= chosen && !needed[i]) continue;
    if (source.name_of(fed[i]).empty()) fail("a value needs a name to become an input");
    rewriter.substitute(fed[i], ir::placeholder(*target, fed[i]->type));
    target->add_input(ir::value_of(rewriter[fed[i]]));
  }
  Values results;
  for (const Tensor& result : rewriter.copy(source.root(), wanted))
    results.push_back(ir::value_of(result));
  target->set_outputs(std::move(results));
  for (const auto& [name, value] : source.names()) {
    if (rewriter.reached(value) && target->find(name) == nullptr)
      target->bind(name, ir::value_of(rewriter[value]));
  }
  return ir::wrap(target);
}

}  // namespace pullback
