// A library that keeps a workspace for each plan, and forgets it unless `fixed`. It calls back in between.
#include <cstddef>

extern "C" int cuMemAlloc_v2(void **address, size_t size), cuMemFree_v2(void *address);

namespace plans {
[[gnu::always_inline]] inline void *reserve(size_t size) {
  void *address = nullptr;
  cuMemAlloc_v2(&address, size); // reserve
  return address;
}

template <typename T> [[gnu::noinline]] void execute(size_t count, bool fixed) {
  void *scratch = reserve(1 << 16);
  void *workspace = reserve(count * sizeof(T)); // workspace
  cuMemFree_v2(scratch);
  if (fixed) {
    cuMemFree_v2(workspace);
  }
}
} // namespace plans

extern "C" int transform(size_t count, int fixed) {
  plans::execute<float>(count, fixed); // transform
  return 0;
}

extern "C" int visit(int (*callback)()) {
  return callback() + 1;
}
