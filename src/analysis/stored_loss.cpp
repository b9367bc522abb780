#include "analysis/stored_loss.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/queries.h"
#include "graph/all_ops.h"
#include "graph/rewrite.h"
#include "ops/internal.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "tensor/fail.h"

namespace pullback::analysis {
namespace {

/// The values that an entry of the file's metadata names, one a line.
ir::Values listed(ir::Module& module, const std::string& key) {
  const std::string text = module.source ? module.source->metadata(key) : "";
  ir::Values values;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    // ND4J keeps the name of a loss that has since been renamed or removed.
    if (const ir::Value* value = module.find(text.substr(start, end - start)))
      values.push_back(value);
    start = end + 1;
  }
  return values;
}

}  // namespace

std::optional<StoredLoss> StoredLoss::of(ir::Module& module) {
  StoredLoss loss(module);
  loss.parts_ = listed(module, "pullback.loss");
  if (loss.parts_.empty()) return std::nullopt;
  const ir::Values labels = listed(module, "pullback.labels");
  if (!labels.empty()) loss.labels_ = labels[0];
  return loss;
}

bool StoredLoss::classifies(const Tensor& output) const {
  if (labels_ == nullptr || output.kind() != Kind::kArray) return false;
  const Head head = head_of(output);
  if (head.argmax || head.kind == Head::kSoftmax || head.kind == Head::kLogSoftmax) return true;
  return std::ranges::any_of(ir::schedule(module_->root(), parts_), [&](const ir::Node* node) {
    return node->is(ops::kLogSoftmax) && node->inputs[0] == ir::value_of(output);
  });
}

Tensor StoredLoss::as_declared(const Tensor& given, bool indices) const {
  const ir::Type& type = labels_->type;
  if (!type.shape || type.shape->empty() || given.rank() == 0) return astype(given, type.dtype);
  Dims shape = *type.shape;
  shape[0] = kUnknown;
  Tensor labels = given;
  const int64_t classes = shape.back();
  if (indices && is_float(type.dtype) && classes > 1) {
    const std::string message = fmt::format("a label is not a class from 0 to {}", classes - 1);
    labels = one_hot(ops::checked(given, (given >= 0) & (given < classes), message), classes);
  }
  if (shape.sub(1).contains(kUnknown)) return astype(labels, type.dtype);
  return astype(reshape(labels, shape.to_vector()), type.dtype);
}

Tensor StoredLoss::build(const Tensor& given, bool indices, bool trims) const {
  Tensors parts = ir::wrap(parts_);
  if (given.defined() && labels_ == nullptr) fail("the model's own loss takes no labels");
  if (given.defined()) {
    // Only what follows from the labels is copied. It reads the rest where it is.
    ir::Rewriter rewriter(*module_);
    rewriter.substitute(labels_, as_declared(given, indices));
    std::unordered_set<const ir::Node*> labelled{labels_->node};
    std::unordered_set<const ir::Node*> fed;
    for (const ir::Node* node : ir::schedule(module_->root(), parts_)) {
      if (node->is(ops::kPlaceholder)) fed.insert(node);
      node->for_each_dependency([&](const ir::Value* input) {
        if (labelled.contains(input->node)) labelled.insert(node);
        if (fed.contains(input->node)) fed.insert(node);
      });
      if (labelled.contains(node)) continue;
      for (const ir::Value& output : node->outputs) {
        const Tensor value = ir::wrap(&output);
        // Integers here are shapes and axes.
        const bool has_rows = fed.contains(node) && output.type.kind == Kind::kArray &&
                              !is_integer(output.type.dtype) && output.type.shape &&
                              !output.type.shape->empty();
        rewriter.substitute(&output,
                            trims && has_rows ? slice(value, 0, size_of(given, 0), 0) : value);
      }
    }
    parts = rewriter.copy(module_->root(), parts_);
  }
  Tensor total = sum(parts[0]);
  for (size_t i = 1; i < parts.size(); ++i) total = total + astype(sum(parts[i]), total.dtype());
  return total;
}

}  // namespace pullback::analysis
