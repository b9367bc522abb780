#include "dataset/plain_text.h"

#include <algorithm>

#include "analysis/language_model.h"
#include "data/text.h"
#include "dataset/language_examples.h"
#include "dataset/language_feeds.h"

namespace pullback::dataset {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

bool is_plain_text(const data::InputFile& input, const DataOptions& options) {
  std::string_view name = input.path();
  if (name.ends_with(".gz")) name.remove_suffix(3);
  const std::string extension = data::extension_of(std::string(name));
  if (extension != ".txt" && extension != ".md") return false;
  // A table may have such a name too.
  const std::string_view heading = input.start().substr(0, input.start().find_first_of("\r\n"));
  if (heading.starts_with("{\"") || !options.labels.empty() || options.text.size() > 1)
    return false;
  return options.text.empty() ||
         std::ranges::none_of(std::string_view(",;\t"), [&](char separator) {
           return std::ranges::count(data::split(heading, separator), options.text[0]) > 0;
         });
}

/// The last place at which tokenisers split anyway: the start of a line that starts with a word, or
/// unless `whole_lines` are needed, a space. Zero if there is none.
size_t last_boundary(std::string_view text, bool whole_lines) {
  for (size_t at = text.size(); at-- > 1;) {
    if (text[at - 1] == '\n' && static_cast<unsigned char>(text[at]) > ' ') return at;
  }
  const size_t space = whole_lines ? kNowhere : text.rfind(' ');
  return space == kNowhere ? 0 : space;
}

/// Gives `take` the text in parts, each with the number of its first line.
void for_each_part(data::InputFile& input, bool whole_lines,
                   FunctionRef<void(std::string_view, int64_t)> take) {
  constexpr size_t kShortestPart = 1 << 17;
  data::TextInput file(input);
  std::string text;
  int64_t line = 1;
  for (bool goes_on = true; goes_on;) {
    goes_on = file.read_more(text, line);
    if (goes_on && text.size() < kShortestPart) continue;
    const std::string_view part(text.data(),
                                goes_on ? last_boundary(text, whole_lines) : text.size());
    data::located(input.path(), [&] { take(part, line); });
    line += data::count_line_ends(part);
    text.erase(0, part.size());
  }
}

void read_text(LanguageExamples& examples, data::InputFile& input) {
  const LanguageTokenizer& tokens = examples.tokens();
  TokenSequence pending;
  pending.append(tokens.lead, false);
  int64_t last_line = 1;
  for_each_part(input, false, [&](std::string_view part, int64_t line) {
    pending.append(tokens.encode(part), true);
    examples.add_windows(pending, last_line = line);
  });
  if (pending.ids.size() == tokens.lead.size()) return;
  if (tokens.end) pending.append({&*tokens.end, 1}, true);
  data::located(input.path(), [&] { examples.add(pending, last_line); });
}

void read_prompts(LanguageExamples& examples, data::InputFile& input) {
  for_each_part(input, true, [&](std::string_view part, int64_t line) {
    for (; !part.empty(); ++line) {
      std::string_view prompt = part.substr(0, part.find('\n'));
      part.remove_prefix(std::min(prompt.size() + 1, part.size()));
      if (prompt.ends_with('\r')) prompt.remove_suffix(1);
      if (!prompt.empty()) examples.add_prompt(examples.tokens().prompt_as_trained(prompt), line);
    }
  });
}

}  // namespace

bool read_plain_text(DatasetBuilder& builder, data::InputFile& input) {
  const DataOptions& options = builder.options;
  if (!is_plain_text(input, options) || !may_generate(builder) ||
      (options.text.empty() && !has_tokenizer(builder.module, options))) {
    return false;
  }
  const std::optional<analysis::TextDecoder> decoder =
      analysis::language_model(builder.module).value;
  if (!decoder || decoder->has_encoder) return false;
  LanguageExamples examples(builder, *decoder, input.path() + ':');
  options.labelled ? read_text(examples, input) : read_prompts(examples, input);
  examples.finish(TextFormat::kPlain, "text", "");
  return true;
}

}  // namespace pullback::dataset
