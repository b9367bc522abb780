#include "data/tokenizer/post_processor.h"

#include "data/tokenizer/description.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

RowSlot text_slot(std::int32_t text, std::int64_t type) { return {text, 0, type}; }

/// `token` is a list of its text and its id.
RowSlot token_slot(const Json& token, std::int64_t type) {
  if (token.list().size() != 2) fail("its post-processor lacks a special token");
  return {-1, token_id(token.list()[1]), type};
}

std::vector<RowSlot> read_template(const Json& step, std::string_view name, std::int32_t texts) {
  constexpr size_t kMostSlots = 256;
  std::vector<RowSlot> slots;
  for (const Json& piece : step[name].list()) {
    if (const Json& text = piece["Sequence"]; !text.is_null()) {
      slots.push_back(text_slot(text["id"].text() == "A" ? 0 : 1, text["type_id"].integer()));
      if (slots.back().text >= texts) fail("its template for one text names a second");
    } else {
      const Json& token = piece["SpecialToken"];
      const Json& ids = step["special_tokens"][token["id"].text()]["ids"];
      if (ids.is_null()) fail("its template has the unknown token {}", token["id"].dump());
      for (const Json& id : ids.list())
        slots.push_back({-1, token_id(id), token["type_id"].integer()});
    }
    if (slots.size() > kMostSlots) fail("its template has more than {} parts", kMostSlots);
  }
  return slots;
}

PostProcessor read_step(const Json& step) {
  const std::string type = text_or(step["type"]);
  if (type == "TemplateProcessing")
    return {read_template(step, "single", 1), read_template(step, "pair", 2)};
  if (type != "BertProcessing" && type != "RobertaProcessing") refuse_step(step, "post-processor");
  const RowSlot start = token_slot(step["cls"], 0);
  const RowSlot end = token_slot(step["sep"], 0);
  const RowSlot first = text_slot(0, 0);
  if (type == "RobertaProcessing")
    return {{start, first, end}, {start, first, end, end, text_slot(1, 0), end}};
  return {{start, first, end}, {start, first, end, text_slot(1, 1), token_slot(step["sep"], 1)}};
}

}  // namespace

PostProcessor read_post_processor(const Json& description) {
  std::vector<const Json*> steps = steps_of(description, "processors");
  // This one only trims offsets.
  std::erase_if(steps, [](const Json* step) { return text_or((*step)["type"]) == "ByteLevel"; });
  if (steps.empty()) return {{text_slot(0, 0)}, {text_slot(0, 0), text_slot(1, 1)}};
  if (steps.size() > 1) fail("it has several post-processors that add tokens; one is supported");
  return read_step(*steps[0]);
}

}  // namespace pullback::data
