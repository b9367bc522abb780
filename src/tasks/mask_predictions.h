#pragma once

#include <string>
#include <vector>

#include "data/output_guard.h"
#include "dataset/examples.h"

// From a segmenter's scores to masks, and where those are written.
namespace pullback::tasks {

/// The class of each pixel of a whole picture as i32[height, width], from scores that are
/// f32[height, width, channels] at any size. They are interpolated before they are compared. One
/// channel gives the second class above `threshold`.
Array classes_of_pixels(const Array& scores, const data::Placement& at, float threshold);

/// Whether `out` names a PNG file or a folder, rather than a file of arrays or a table.
bool names_masks(const std::string& out);

/// A file for each example's mask. In a folder they are named and nested like their pictures. It
/// fails if any is a file that Pullback did not write.
std::vector<std::string> mask_files(const dataset::Examples& examples, const std::string& out,
                                    data::OutputGuard guard);

}  // namespace pullback::tasks
