#include "formats/tflite/scaling.h"

#include <fmt/format.h>

#include "analysis/claims.h"
#include "formats/tflite/slots.h"

namespace pullback::tflite {

void add_scaling(TfliteEditor& editor, int port, const formats::ValueScaling& scaling) {
  const TensorDef& old = editor.model().tensor({editor.subgraph(), port});
  const std::string prefix = fmt::format("{}{}/", analysis::kScalingPrefix, scaling.name);
  const auto constant = [&](const char* name, const Array& values) {
    return editor.add_tensor({prefix + name, values.dtype, values.shape, {}, values});
  };
  const int offset = constant("offset", scaling.offset);
  const int scale = constant("scale", scaling.scale);
  const int between = editor.add_tensor({prefix + "between", DType::kFloat32, old.signature});
  const std::string name = old.name.empty() ? scaling.name : std::string(old.name);
  const int raw = editor.add_tensor({name, DType::kFloat32, old.signature});
  editor.rename_tensor(port, prefix + "scaled");
  editor.replace_port(scaling.is_input, port, raw);
  if (scaling.is_input) {
    editor.add_operators({{"SUB", {raw, offset}, between, slots::options::kSub},
                          {"DIV", {between, scale}, port, slots::options::kDiv}},
                         true);
  } else {
    editor.add_operators({{"MUL", {port, scale}, between, slots::options::kMul},
                          {"ADD", {between, offset}, raw, slots::options::kAdd}},
                         false);
  }
}

}  // namespace pullback::tflite
