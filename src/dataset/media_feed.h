#pragma once

#include <memory>

#include "data/picture.h"
#include "dataset/builder.h"
#include "dataset/file_list.h"

// Pictures or sounds as a model's input, and the labels that depend on how those are fed.
namespace pullback::dataset {

/// How the files are fitted to the input. Any thread may call the functions.
struct Framing {
  /// Of pictures: the input's height and width, and the part of a picture that it shows. The seed
  /// is the one that a batch is read with.
  Dims size = {};
  bool channels_last = false;
  std::function<data::Placement(int64_t row, std::optional<std::uint64_t> seed)> place = {};
  /// The width or the number of samples that an example has in a batch of its own.
  std::function<int64_t(int64_t row)> length = {};
  /// Whether the model is told where the padding of a batch begins.
  bool hides_padding = false;
};

/// Making one claims its inputs. Its functions are then called in their order.
class MediaFeed {
 public:
  virtual ~MediaFeed() = default;

  /// Takes the files, once the builder knows their number. Labelled ones are all read now, and
  /// `check_labels` is called for each, so that every fault is listed before the work starts.
  virtual void open(FileList files, const FileCheck& check_labels) = 0;
  /// Follows the data of all other inputs, since it may run the model.
  virtual Framing fit() = 0;
  /// Follows the labels.
  virtual void finish() {}
};

/// Masks, keypoints or transcripts, from some columns of a table.
class MediaLabels {
 public:
  virtual ~MediaLabels() = default;

  virtual void read(data::Table& table) = 0;
  /// Follows the last row. It returns the check of the labels' own files, if they have any.
  virtual FileCheck close() = 0;
  virtual void add(const Framing& framing) = 0;

  data::Columns columns;
  LabelKind kind = LabelKind::kPlain;
};

}  // namespace pullback::dataset
