#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "fuzz/targets.h"

namespace pullback::fuzz {

/// Changes one number, name or field of a file and leaves the rest well-formed. Changing bytes at
/// random would seldom get past the parser to the ops.
class Mutator {
 public:
  std::string mutate(std::string bytes, Layout layout, unsigned seed);

 private:
  size_t below(size_t count) { return random_() % count; }
  bool one_in(size_t count) { return below(count) == 0; }
  std::int64_t integer_for(std::int64_t old);
  float real();

  /// `path` stands for the numbers of the fields around `bytes`.
  std::string message(const std::string& bytes, std::uint64_t path);
  std::string contents(const std::string& bytes, std::uint64_t path);
  std::string checkpoint_index(const std::string& bytes);
  std::string packed_integers(const std::string& bytes);
  std::string words(std::string bytes);
  std::string text(std::string bytes);
  std::string header_and_data(const std::string& bytes);
  void collect_names(std::string_view bytes, int depth);

  std::mt19937_64 random_;
  /// Fields of earlier files by their path, which brings one op's attributes to another.
  std::map<std::uint64_t, std::vector<std::string>> seen_;
  std::string file_;
  std::vector<std::string_view> names_;  ///< In `file_`.
};

}  // namespace pullback::fuzz
