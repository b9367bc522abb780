#include "data/output_guard.h"

#include "data/arrays.h"
#include "data/table_files.h"
#include "platform/atomic_file.h"
#include "platform/paths.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

namespace fs = std::filesystem;

/// Whether a reader of folders would take `file` for examples, as it does no CSV file or report.
bool holds_examples(const fs::path& file) {
  std::error_code ignored;
  try {
    if (!fs::is_regular_file(file, ignored)) return false;
    const InputFile input(file);
    const FileFormat format = format_of(input);
    return format == FileFormat::kPicture || format == FileFormat::kSound ||
           format == FileFormat::kNpy || format == FileFormat::kIdx ||
           format == FileFormat::kNd4j || is_parquet(input);
  } catch (const Error&) {
    return false;
  }
}

/// Links from a folder's classes and pictures may lead anywhere, so those are looked at one by one.
bool is_read_from(const fs::path& folder, const fs::path& file) {
  std::error_code error;
  if (!fs::is_directory(folder, error) || !holds_examples(file)) return false;
  if (platform::lies_in(platform::real_path(file), platform::real_path(folder))) return true;
  constexpr int kDeepest = 2;
  constexpr auto kOptions = fs::directory_options::follow_directory_symlink |
                            fs::directory_options::skip_permission_denied;
  for (fs::recursive_directory_iterator entry(folder, kOptions, error), end; entry != end;
       entry.increment(error)) {
    if (fs::equivalent(entry->path(), file, error)) return true;
    if (entry.depth() == kDeepest) entry.disable_recursion_pending();
  }
  return false;
}

}  // namespace

void OutputGuard::protect(const std::vector<fs::path>& inputs) {
  std::error_code ignored;
  for (const fs::path& input : inputs) {
    if (fs::exists(input, ignored) && !platform::is_stream(input)) inputs_.push_back(input);
  }
}

void OutputGuard::claim(const fs::path& output) {
  if (output.empty()) return;
  claim(output, {output});
  platform::check_writable(output);
}

void OutputGuard::claim(const fs::path& output, const std::vector<fs::path>& files) {
  if (platform::is_stream(output)) return;
  for (const fs::path& input : inputs_) {
    if (fs::is_directory(output) &&
        platform::lies_in(platform::real_path(input), platform::real_path(output))) {
      fail("{}: this folder holds {}, which this run reads", output.string(), input.string());
    }
    for (const fs::path& file : files) {
      if (!platform::same_file(file, input) && !is_read_from(input, file)) continue;
      fail("{}: writing there would replace {}, which this run reads", output.string(),
           (fs::is_directory(input) ? file : input).string());
    }
  }
  std::vector<fs::path> claimed = files;
  claimed.push_back(output);
  for (const fs::path& earlier : outputs_) {
    for (const fs::path& file : claimed) {
      if (platform::same_file(file, earlier)) fail("{}: two outputs would go there", file.string());
    }
  }
  outputs_.insert(outputs_.end(), claimed.begin(), claimed.end());
}

}  // namespace pullback::data
