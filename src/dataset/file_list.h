#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <string>

#include "data/table.h"
#include "data/text_list.h"
#include "dataset/examples.h"

// The files that a data set's examples lie in.
namespace pullback::dataset {

enum class Medium : std::uint8_t { kPicture, kSound };

/// What a file holds by the end of its name, if that is a picture or a sound.
std::optional<Medium> medium_of(const std::string& name);

struct FileList {
  /// Fails if the name is empty.
  [[nodiscard]] std::string path(int64_t row) const;
  /// The contents of some files end to end, as u8, for `Examples::read_stored`.
  [[nodiscard]] Array bytes(Indices rows) const;

  /// As the user wrote them.
  data::TextList names;
  /// Where the relative ones start.
  std::filesystem::path folder = {};
  /// What they all lack at their end.
  std::string extension = {};
};

/// Collects the names of files from a column of a table. If those lack their folder or their
/// extension, it finds them, or fails where several fit.
class FileColumn {
 public:
  FileColumn(const data::Table& table, size_t column, Medium medium);

  void read(const data::Table& table);
  FileList finish();

 private:
  size_t column_;
  std::filesystem::path folder_;
  std::string extension_;
  data::TextList::Writer names_;
};

/// What most of a column's first cells name by their extensions, if anything.
std::optional<Medium> medium_of(const data::Table& table, size_t column);

/// A picture's height and width, or a sound's length and channels.
using MediaSize = std::array<int64_t, 2>;

/// Checks another file of an example. The size is that of its first file, or zeros if that could
/// not be read.
using FileCheck = std::function<void(int64_t row, const MediaSize& size)>;

/// Calls `measure` and then `also`, unless that is null, for each example and on all threads. It
/// returns the sizes as i64[examples, 2], or fails with a list of all errors and their places.
data::RowReader survey_files(const Examples& examples, const std::string& data_name,
                             FunctionRef<MediaSize(int64_t row)> measure, const FileCheck& also);

/// Fails in the same way for the files that are not there, without reading any.
void require_files(const Examples& examples, const std::string& data_name, const FileList& files);

MediaSize size_at(const data::RowReader& sizes, int64_t row);

}  // namespace pullback::dataset
