#pragma once

#include <memory>
#include <vector>

#include "dataset/examples.h"
#include "eval/criterion.h"
#include "pullback/evaluation.h"

namespace pullback::eval {

/// Fails at once, naming the example, for a label that a criterion would refuse in a later batch.
void check_labels(const dataset::Examples& examples, const std::vector<Criterion>& criteria);

/// `evaluate`, with criteria that may have been used before.
std::vector<Evaluation> evaluate(const std::shared_ptr<ir::Module>& module,
                                 std::vector<Criterion>& criteria,
                                 const dataset::Examples& examples, const EvaluateOptions& options);

/// The weighted sum of the objectives' losses.
double total_loss(const std::vector<Criterion>& criteria, const std::vector<Evaluation>& results);

}  // namespace pullback::eval
