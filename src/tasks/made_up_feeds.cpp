#include "tasks/made_up_feeds.h"

#include <algorithm>
#include <charconv>

#include "analysis/pictures.h"
#include "analysis/queries.h"
#include "data/shuffle.h"
#include "data/text.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tasks/options.h"
#include "tensor/fail.h"

namespace pullback::tasks {
namespace {

Dims parse_shape(const std::string& text) {
  Dims shape;
  for (const std::string& part : data::split(text, ',')) {
    int64_t length = -1;
    const char* end = part.data() + part.size();
    if (std::from_chars(part.data(), end, length).ptr != end || length < 0) {
      bad_usage("{}: \"{}\" is not a list of lengths such as 1,128", option("shape"), text);
    }
    shape.push_back(length);
  }
  return shape;
}

Dims shape_for(const ir::Module& module, const ir::Value* input, const MadeUpShapes& options) {
  for (const std::string& given : options.shape) {
    const size_t sign = given.rfind('=');
    if (sign == std::string::npos) return parse_shape(given);
    if (module.at(given.substr(0, sign)) == input) return parse_shape(given.substr(sign + 1));
  }
  if (!input->type.shape)
    fail("the input {} declares no shape; give one with {}", describe(input), option("shape"));
  Dims shape = *input->type.shape;
  if (!shape.empty() && (options.batch_size || shape[0] == kUnknown))
    shape[0] = options.batch_size.value_or(1);
  constexpr int64_t kUsualLength = 64;
  if (shape.size() == 4 && shape.contains(kUnknown) && input == module.inputs()[0]) {
    const size_t height = shape[1] == kUnknown || shape[3] == 1 || shape[3] == 3 ? 1 : 2;
    if (const auto size = analysis::bounded_picture_size(module, {kUsualLength, kUsualLength}))
      std::ranges::copy(*size, shape.begin() + height);
  }
  std::ranges::replace(shape, kUnknown, kUsualLength);
  return shape;
}

/// Random floats. Other types get ones, which are valid as ids, masks and counts.
Array made_up(const ir::Value* input, const Dims& shape) {
  if (input->type.kind != Kind::kArray || input->type.dtype == DType::kString) {
    fail("the input {} is {}; give it with {}", describe(input), to_string(input->type),
         option("feed"));
  }
  const Array values = Array::empty(DType::kFloat64, shape);
  for (int64_t i = 0; i < values.size(); ++i) {
    values.as<double>()[i] = is_float(input->type.dtype)
                                 ? data::unit_interval(data::mix({static_cast<std::uint64_t>(i)}))
                                 : 1;
  }
  return clone(values, input->type.dtype);
}

}  // namespace

std::vector<runtime::Feed> given_or_made_up(const Graph& graph,
                                            const std::vector<std::string>& arguments,
                                            const MadeUpShapes& shapes, const ir::Values& fetches,
                                            const Monitor& monitor) {
  ir::Module& module = *ir::module_of(graph);
  std::vector<runtime::Feed> feeds =
      feeds_for_run(graph, read_inputs(graph, {{}, {}, arguments}, fetches, false).feeds, monitor);
  ir::Values fed;
  for (const runtime::Feed& feed : feeds) fed.push_back(feed.value);
  for (const ir::Value* input : analysis::needed_inputs(module, fetches, fed))
    feeds.push_back({input, made_up(input, shape_for(module, input, shapes))});
  return feeds;
}

}  // namespace pullback::tasks
