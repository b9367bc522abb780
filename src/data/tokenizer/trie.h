#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace pullback::data {

/// Maps tokens to their ids, and finds all tokens that start a text in one walk.
class Trie {
 public:
  using Entries = std::vector<std::pair<std::string_view, std::int32_t>>;
  static constexpr std::int32_t kNone = -1;

  /// Of two equal tokens the later one counts. Fails for a token past the limit on its length,
  /// which bounds the cost of each walk.
  explicit Trie(Entries entries = {});

  /// Calls `visit` with the length and the id of each token that is `lead` followed by a start of
  /// `text`, the shortest first. The length leaves `lead` out, and is never 0.
  template <class Visit>
  void for_each_prefix(std::string_view lead, std::string_view text, const Visit& visit) const {
    std::int32_t node = walk(0, lead);
    for (size_t i = 0; i < text.size() && node != kNone; ++i) {
      node = child(node, text[i]);
      if (node != kNone && nodes_[node].id != kNone) visit(i + 1, nodes_[node].id);
    }
  }

  /// The id of the token that these parts make up, or `kNone`.
  [[nodiscard]] std::int32_t find(std::string_view first, std::string_view second = {},
                                  std::string_view third = {}) const {
    const std::int32_t node = walk(walk(walk(0, first), second), third);
    return node == kNone ? kNone : nodes_[node].id;
  }

  [[nodiscard]] bool empty() const { return labels_.size() == 1; }

 private:
  struct Node {
    std::int32_t first_child = 0;
    std::int32_t id = kNone;
  };

  [[nodiscard]] std::int32_t child(std::int32_t node, char byte) const {
    const std::int32_t first = nodes_[node].first_child;
    const size_t at =
        std::string_view(labels_.data() + first, nodes_[node + 1].first_child - first).find(byte);
    return at == std::string_view::npos ? kNone : first + static_cast<std::int32_t>(at);
  }

  [[nodiscard]] std::int32_t walk(std::int32_t node, std::string_view text) const {
    for (size_t i = 0; i < text.size() && node != kNone; ++i) node = child(node, text[i]);
    return node;
  }

  /// Level by level, so that a node's children end where those of the next node start.
  std::vector<Node> nodes_;
  /// The byte that leads to each node.
  std::string labels_;
};

}  // namespace pullback::data
