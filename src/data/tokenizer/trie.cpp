#include "data/tokenizer/trie.h"

#include <algorithm>
#include <queue>

#include "tensor/fail.h"

namespace pullback::data {

Trie::Trie(Entries entries) : labels_(1, '\0') {
  constexpr size_t kLongestToken = 1024;
  for (const auto& [token, id] : entries) {
    if (token.size() > kLongestToken)
      fail("its token {} has {} bytes, and the limit is {}", id, token.size(), kLongestToken);
  }
  const auto precedes = [](const auto& a, const auto& b) { return a.first < b.first; };
  if (!std::ranges::is_sorted(entries, precedes)) std::ranges::stable_sort(entries, precedes);

  // The entries below a node, which share their first `depth` bytes.
  struct Branch {
    size_t first, last, depth;
  };
  std::queue<Branch> branches;
  for (branches.push({0, entries.size(), 0}); !branches.empty(); branches.pop()) {
    auto [first, last, depth] = branches.front();
    Node node{static_cast<std::int32_t>(labels_.size())};
    while (first < last && entries[first].first.size() == depth) node.id = entries[first++].second;
    nodes_.push_back(node);
    while (first < last) {
      const size_t start = first;
      labels_ += entries[first].first[depth];
      while (first < last && entries[first].first[depth] == labels_.back()) ++first;
      branches.push({start, first, depth + 1});
    }
  }
  nodes_.push_back({static_cast<std::int32_t>(labels_.size())});
}

}  // namespace pullback::data
