#include "dataset/file_list.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "data/arrays.h"
#include "platform/mapped_file.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"

namespace pullback::dataset {
namespace {

namespace fs = std::filesystem;

// Those that are not read count too, so that they are refused rather than passed over.
constexpr std::string_view kPictures[] = {".png", ".jpg",  ".jpeg", ".jpe", ".jfif",
                                          ".bmp", ".pgm",  ".ppm",  ".gif", ".webp",
                                          ".tif", ".tiff", ".heic", ".avif"};
constexpr std::string_view kSounds[] = {".wav", ".wave", ".flac", ".ogg",  ".oga", ".opus",
                                        ".mp3", ".aif",  ".aiff", ".aifc", ".au",  ".caf",
                                        ".w64", ".sph",  ".m4a",  ".aac"};

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// A table from Windows has backslashes, and one from macOS may keep accents apart. A file that has
/// the very name comes first.
std::string resolve(const fs::path& folder, std::string name) {
  const auto is_plain = [](unsigned char c) { return c != '\\' && c < 0x80; };
  if (std::ranges::all_of(name, is_plain) || is_there(folder / name)) return folder / name;
  std::ranges::replace(name, '\\', '/');
  if (is_there(folder / name) || !data::is_utf8(name)) return folder / name;
  return folder / data::composed(name);
}

/// What some names need before and behind them to be those of files.
struct Completion {
  fs::path folder;
  std::string extension;
};

/// The completions in `folder` under which any of `names` is there.
std::vector<Completion> completions_in(const fs::path& folder, std::span<const std::string> names,
                                       Medium medium) {
  std::vector<Completion> found;
  const auto attempt = [&](const std::string& extension) {
    const bool finds = std::ranges::any_of(names, [&](const std::string& name) {
      return is_there(resolve(folder, name + extension));
    });
    if (finds) found.push_back({folder, extension});
    return finds;
  };
  if (medium_of(names[0])) {
    attempt("");
    return found;
  }
  using Extensions = std::span<const std::string_view>;
  for (const std::string_view usual :
       medium == Medium::kPicture ? Extensions(kPictures) : Extensions(kSounds)) {
    std::string extension(usual);
    if (attempt(extension)) continue;
    for (char& c : extension) c = static_cast<char>(std::toupper(c));
    attempt(extension);
  }
  return found;
}

/// Those in `folder`, or else those in the folders that it holds. A few names tell.
std::vector<Completion> completions_near(const fs::path& folder, std::span<const std::string> names,
                                         Medium medium) {
  constexpr size_t kMostNames = 4;
  constexpr size_t kMostFolders = 100;
  if (names.empty()) return {};
  names = names.first(std::min(names.size(), kMostNames));
  std::vector<Completion> found = completions_in(folder, names, medium);
  if (!found.empty()) return found;
  std::set<fs::path> inner;
  std::error_code error;
  for (fs::directory_iterator entry(folder / ".", error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code ignored;
    if (entry->is_directory(ignored)) inner.insert(folder / entry->path().filename());
    if (inner.size() > kMostFolders) return {};
  }
  for (const fs::path& one : inner)
    std::ranges::move(completions_in(one, names, medium), std::back_inserter(found));
  return found;
}

/// The errors of a survey, in the order of the examples.
class FaultList {
 public:
  void add(const std::string& message) {
    // Beyond that it is the folder that is wrong, and the list would only take memory.
    constexpr size_t kMostListed = 1000;
    if (listed_.size() < kMostListed) listed_.push_back(message);
    ++count_;
  }

  void refuse_any(const std::string& data_name) const {
    if (count_ == 0) return;
    if (count_ == 1) fail("{}", listed_[0]);
    const size_t more = count_ - listed_.size();
    fail("{}: {} files cannot be used:\n  {}{}", data_name, count_, fmt::join(listed_, "\n  "),
         more > 0 ? fmt::format("\n  and {} more", more) : "");
  }

 private:
  std::vector<std::string> listed_;
  size_t count_ = 0;
};

}  // namespace

std::optional<Medium> medium_of(const std::string& name) {
  const std::string extension = data::extension_of(name);
  if (std::ranges::count(kPictures, extension) > 0) return Medium::kPicture;
  if (std::ranges::count(kSounds, extension) > 0) return Medium::kSound;
  return std::nullopt;
}

std::optional<Medium> medium_of(const data::Table& table, size_t column) {
  for (const Medium medium : {Medium::kPicture, Medium::kSound}) {
    const auto names_one = [&](const data::Row& row) {
      return column < row.size() && medium_of(row[column]) == medium;
    };
    if (2 * std::ranges::count_if(table.sample(), names_one) > std::ssize(table.sample()))
      return medium;
  }
  return std::nullopt;
}

std::string FileList::path(int64_t row) const {
  const std::string name = names[row];
  if (name.empty()) fail("the name of a file is missing");
  return resolve(folder, name + extension);
}

Array FileList::bytes(Indices rows) const {
  std::string all;
  for (const int64_t row : rows) all += platform::MappedFile::open(path(row))->bytes();
  return Array::from(all.data(), DType::kUInt8, {std::ssize(all)});
}

FileColumn::FileColumn(const data::Table& table, size_t column, Medium medium)
    : column_(column), folder_(fs::path(table.path()).parent_path()) {
  std::vector<std::string> names;
  for (const data::Row& row : table.sample()) {
    if (column < row.size() && !row[column].empty()) names.push_back(row[column]);
  }
  const auto finds_any = [&](const fs::path& folder) {
    return std::ranges::any_of(
        names, [&](const std::string& name) { return is_there(resolve(folder, name)); });
  };
  // A table in parts is a folder itself. Any may have been written from the working directory, and
  // a pipe has no folder.
  for (const fs::path& folder : {fs::path(table.path()), folder_, fs::path()}) {
    if (!finds_any(folder)) continue;
    folder_ = folder;
    return;
  }
  const std::vector<Completion> found = completions_near(folder_, names, medium);
  if (found.size() > 1) {
    std::vector<std::string> patterns;
    for (const auto& [folder, extension] : found) patterns.push_back(folder / ("*" + extension));
    fail("{}: the files in \"{}\" could be any of {}; write their whole paths in the table",
         table.path(), table.names()[column], data::quoted_list(patterns));
  }
  if (found.empty()) return;
  folder_ = found[0].folder;
  extension_ = found[0].extension;
}

void FileColumn::read(const data::Table& table) {
  names_.append(data::trim(table.verbatim(column_)));
}

FileList FileColumn::finish() { return {names_.finish(), folder_, extension_}; }

data::RowReader survey_files(const Examples& examples, const std::string& data_name,
                             FunctionRef<MediaSize(int64_t row)> measure, const FileCheck& also) {
  constexpr int64_t kBlock = 1024;
  constexpr int64_t kCyclesPerFile = 100'000;
  data::RowWriter all;
  FaultList faults;
  for (int64_t first = 0; first < examples.size; first += kBlock) {
    const int64_t count = std::min(kBlock, examples.size - first);
    std::vector<MediaSize> sizes(count);
    std::vector<std::vector<std::string>> errors(count);
    parallel_for(count, kCyclesPerFile, [&](const Share& share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        const auto attempt = [&](FunctionRef<void()> work) {
          try {
            work();
          } catch (const Error& error) {
            const std::string place = examples.name(first + i) + ": ";
            const std::string cause = error.what();
            errors[i].push_back(cause.starts_with(place) ? cause : place + cause);
          }
        };
        attempt([&] { sizes[i] = measure(first + i); });
        if (also) attempt([&] { also(first + i, sizes[i]); });
      }
    });
    for (const std::vector<std::string>& of_one : errors) {
      for (const std::string& error : of_one) faults.add(error);
    }
    all.append(sizes.data(), sizes.size() * sizeof(MediaSize));
  }
  faults.refuse_any(data_name);
  return all.finish(DType::kInt64, {examples.size, 2});
}

void require_files(const Examples& examples, const std::string& data_name, const FileList& files) {
  const auto find = [&](int64_t row) {
    const std::string path = files.path(row);
    if (!is_there(path)) platform::fail_at(path, "cannot open it", ENOENT);
    return MediaSize{};
  };
  survey_files(examples, data_name, find, nullptr);
}

MediaSize size_at(const data::RowReader& sizes, int64_t row) {
  const Array size = sizes.gather({&row, 1});
  return {size.as<int64_t>()[0], size.as<int64_t>()[1]};
}

}  // namespace pullback::dataset
