#include "tensor/budget.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>

#include "platform/once.h"
#include "platform/system.h"
#include "pullback/limits.h"
#include "tensor/buffer.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

using std::int64_t;

struct Description {
  std::string_view name;
  std::string_view unit;
  int64_t Limits::*field;
};

/// In the order of `Limit`.
constexpr std::array<Description, 5> kLimits{{
    {"nesting", "levels of loops and branches", &Limits::nesting},
    {"rank", "axes", &Limits::rank},
    {"nodes", "nodes", &Limits::nodes},
    {"memory", "bytes of memory", &Limits::memory},
    {"unpacked", "unpacked bytes", &Limits::unpacked},
}};

/// Reads "name=number", where the number may end in K, M or G for a power of 1024.
void parse_setting(std::string_view setting, Limits& limits) {
  const size_t equals = std::min(setting.find('='), setting.size());
  const auto* limit = std::ranges::find(kLimits, setting.substr(0, equals), &Description::name);
  const std::string_view text = setting.substr(std::min(equals + 1, setting.size()));
  int64_t number = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), number);
  constexpr std::array<std::string_view, 4> kSuffixes{"", "K", "M", "G"};
  const int64_t power =
      std::ranges::find(kSuffixes, std::string_view(parsed.ptr, text.end())) - kSuffixes.begin();
  if (limit == kLimits.end() || parsed.ec != std::errc() || power == std::ssize(kSuffixes) ||
      number < 0 || __builtin_mul_overflow(number, int64_t{1} << (10 * power), &number)) {
    fail(
        "PULLBACK_LIMITS: \"{}\" is not nesting, rank, nodes, memory or unpacked with a number, "
        "as in memory=2G",
        setting);
  }
  limits.*limit->field = number;
}

class Current {
 public:
  Current() {
    Limits limits;
    const char* variable = std::getenv("PULLBACK_LIMITS");
    for (std::string_view rest = variable != nullptr ? variable : ""; !rest.empty();) {
      const std::string_view setting = rest.substr(0, rest.find(','));
      parse_setting(setting, limits);
      rest.remove_prefix(std::min(setting.size() + 1, rest.size()));
    }
    set(limits);
  }

  void set(Limits limits) {
    for (const Description& limit : kLimits) {
      if (limits.*limit.field < 0) fail("the limit \"{}\" cannot be negative", limit.name);
    }
    if (limits.memory == 0) limits.memory = platform::usable_memory();
    for (size_t i = 0; i < kLimits.size(); ++i) values_[i] = limits.*kLimits[i].field;
  }

  int64_t operator[](Limit limit) const {
    return values_[static_cast<size_t>(limit)].load(std::memory_order_relaxed);
  }

 private:
  std::array<std::atomic<int64_t>, kLimits.size()> values_;
};

Current& current() {
  return platform::once([] { return Current(); });
}

thread_local MemoryBudget* innermost = nullptr;

}  // namespace

Limits limits() {
  Limits result;
  for (size_t i = 0; i < kLimits.size(); ++i) {
    result.*kLimits[i].field = current()[static_cast<Limit>(i)];
  }
  return result;
}

void set_limits(const Limits& limits) { current().set(limits); }

void require_within(Limit limit, int64_t amount) {
  if (amount <= current()[limit]) return;
  const Description& description = kLimits[static_cast<size_t>(limit)];
  fail("this needs {} {}, but the limit is {}; PULLBACK_LIMITS={}=N changes it", amount,
       description.unit, current()[limit], description.name);
}

MemoryBudget::MemoryBudget(int64_t limit, int64_t held)
    : limit_(limit), held_(held), outer_(std::exchange(innermost, this)) {}

MemoryBudget::~MemoryBudget() { innermost = outer_; }

void MemoryBudget::require_room(std::size_t size) {
  const int64_t held = innermost != nullptr ? innermost->held_ : 0;
  const auto needed = held + static_cast<int64_t>(std::min<std::size_t>(size, INT64_MAX - held));
  if (innermost == nullptr || innermost->limit_ == 0) {
    require_within(Limit::kMemory, needed);
  } else if (needed > innermost->limit_) {
    fail("this needs {} bytes of memory, but the session's limit is {}", needed, innermost->limit_);
  }
}

void MemoryBudget::take(std::size_t size) {
  require_room(size);
  if (innermost != nullptr) innermost->held_ += static_cast<int64_t>(size);
  ++counters().heap_allocations;
  counters().heap_bytes += static_cast<int64_t>(size);
}

void MemoryBudget::give_back(std::size_t size) noexcept {
  if (innermost == nullptr) return;
  innermost->held_ = std::max<int64_t>(innermost->held_ - static_cast<int64_t>(size), 0);
}

}  // namespace pullback
