// The values of `Combine`, and what they do.
enum { kReplace, kAdd, kMultiply, kMin, kMax };

#define COMBINED(how, old, update)             \
  ((how) == kAdd        ? (old) + (update)     \
   : (how) == kMultiply ? (old) * (update)     \
   : (how) == kMin      ? SMALLER(old, update) \
   : (how) == kMax      ? LARGER(old, update)  \
                        : (update))
