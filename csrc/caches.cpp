#if defined(__APPLE__)
#include <sys/sysctl.h>
#else
#include <unistd.h>
#endif

#include <algorithm>

#include "runtime.h"

namespace tsengine {

namespace {

Caches ask_the_system() {
  Index l1 = 0, l2 = 0;  // where it does not know, as on many Arm servers
#if defined(__APPLE__)
  std::size_t size = sizeof l1;
  sysctlbyname("hw.l1dcachesize", &l1, &size, nullptr, 0);  // its L2 is shared by several cores
#elif defined(_SC_LEVEL1_DCACHE_SIZE)
  l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE), l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  return {std::max<double>(l1, kSmallestCaches.l1), std::max<double>(l2, kSmallestCaches.l2)};
}

}

const Caches kCaches = ask_the_system();

}
