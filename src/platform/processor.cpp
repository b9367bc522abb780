#include "platform/processor.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace pullback::platform {

#ifdef __x86_64__
namespace {

struct CpuidLeaf {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

/// All zeros if the processor lacks the subleaf.
CpuidLeaf extended_features(unsigned subleaf) {
  CpuidLeaf leaf;
  __get_cpuid_count(7, subleaf, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
  return leaf;
}

}  // namespace

bool request_amx() {
  constexpr unsigned kBFloat16TilesAndBytes = 1U << 22 | 1U << 24 | 1U << 25;
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which headers before Linux 5.16 lack.
  constexpr long kRequestPermission = 0x1023;
  constexpr long kTileData = 18;
  return (extended_features(0).edx & kBFloat16TilesAndBytes) == kBFloat16TilesAndBytes &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

bool has_avx_vnni() { return (extended_features(1).eax & 1U << 4) != 0; }
#else
bool request_amx() { return false; }
bool has_avx_vnni() { return false; }
#endif

bool has_neon_dot() {
#ifdef __aarch64__
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace pullback::platform
