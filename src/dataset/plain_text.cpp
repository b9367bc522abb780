#include "dataset/plain_text.h"

#include <algorithm>
#include <filesystem>

#include "analysis/language_model.h"
#include "data/text.h"
#include "dataset/language_examples.h"
#include "dataset/language_feeds.h"
#include "dataset/splits.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

namespace fs = std::filesystem;

constexpr size_t kNowhere = std::string_view::npos;
/// An example's place is its file's position times this, plus its line.
constexpr int64_t kLinesOfFile = int64_t{1} << 36;

bool has_extension(std::string_view name, std::initializer_list<std::string_view> extensions) {
  if (name.ends_with(".gz")) name.remove_suffix(3);
  return std::ranges::count(extensions, data::extension_of(std::string(name))) > 0;
}

bool has_text_name(std::string_view name) { return has_extension(name, {".txt", ".md"}); }

bool is_plain_text(const data::InputFile& input, const DataOptions& options) {
  if (!has_text_name(input.path())) return false;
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

void read_text(LanguageExamples& examples, data::InputFile& input, int64_t origin) {
  const LanguageTokenizer& tokens = examples.tokens();
  TokenSequence pending;
  pending.append(tokens.lead, false);
  int64_t last_line = origin + 1;
  for_each_part(input, false, [&](std::string_view part, int64_t line) {
    pending.append(tokens.encode(part), true);
    examples.add_windows(pending, last_line = origin + line);
  });
  if (pending.ids.size() == tokens.lead.size()) return;
  if (tokens.end) pending.append({&*tokens.end, 1}, true);
  data::located(input.path(), [&] { examples.add(pending, last_line); });
}

void read_prompts(LanguageExamples& examples, data::InputFile& input, int64_t origin) {
  for_each_part(input, true, [&](std::string_view part, int64_t line) {
    for (; !part.empty(); ++line) {
      std::string_view prompt = part.substr(0, part.find('\n'));
      part.remove_prefix(std::min(prompt.size() + 1, part.size()));
      if (prompt.ends_with('\r')) prompt.remove_suffix(1);
      if (!prompt.empty())
        examples.add_prompt(examples.tokens().prompt_as_trained(prompt), origin + line);
    }
  });
}

std::optional<analysis::TextDecoder> decoder_for_text(DatasetBuilder& builder) {
  const DataOptions& options = builder.options;
  if (!may_generate(builder) || (options.text.empty() && !has_tokenizer(builder.module, options)))
    return std::nullopt;
  std::optional<analysis::TextDecoder> decoder = analysis::language_model(builder.module).value;
  return decoder && !decoder->has_encoder ? decoder : std::nullopt;
}

/// Those at any depth that are not hidden, sorted.
std::vector<fs::path> files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    if (entry->path().filename().native().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file()) {
      files.push_back(entry->path());
    }
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace

bool read_plain_text(DatasetBuilder& builder, data::InputFile& input) {
  if (!is_plain_text(input, builder.options)) return false;
  const std::optional<analysis::TextDecoder> decoder = decoder_for_text(builder);
  if (!decoder) return false;
  LanguageExamples examples(builder, *decoder, input.path() + ':');
  builder.options.labelled ? read_text(examples, input, 0) : read_prompts(examples, input, 0);
  examples.finish(TextFormat::kPlain, "text", "");
  return true;
}

bool read_text_folder(DatasetBuilder& builder) {
  const DataOptions& options = builder.options;
  if (!options.labels.empty() || options.text.size() > 1) return false;
  const std::optional<analysis::TextDecoder> decoder = decoder_for_text(builder);
  if (!decoder) return false;
  std::vector<fs::path> files = files_in(builder.path);
  // Beside a table, a text file is a README or a licence.
  for (const fs::path& file : files) {
    if (has_extension(file.native(), {".jsonl", ".json", ".csv", ".tsv", ".xlsx"}))
      fail("{}: it holds {}; give that table, or a folder of text files alone", builder.path,
           file.string());
  }
  const size_t others =
      std::erase_if(files, [](const fs::path& file) { return !has_text_name(file.native()); });
  if (files.empty()) fail("{}: it holds no .txt or .md file for the language model", builder.path);
  // Among documents, "test-driving.txt" is no split.
  const auto is_training = [](const fs::path& file) { return file.stem() == "train"; };
  if (std::ranges::any_of(files, is_training)) keep_one_split(builder, files);
  builder.note(
      fmt::format("text files: {}; other files, which are left out: {}", files.size(), others));
  LanguageExamples examples(builder, *decoder, "");
  for (int64_t i = 0; i < std::ssize(files); ++i) {
    data::InputFile input(files[i].string());
    input.encoding = options.encoding;
    (options.labelled ? read_text : read_prompts)(examples, input, i * kLinesOfFile);
  }
  examples.finish(TextFormat::kPlain, "text", "");
  builder.examples.name = [files, number = builder.examples.name](int64_t row) {
    const int64_t place = std::stoll(number(row));
    return fmt::format("{}:{}", files[place / kLinesOfFile].string(), place % kLinesOfFile);
  };
  return true;
}

}  // namespace pullback::dataset
