#include <stddef.h>
#include <stdint.h>

void report(void *address, int64_t size, size_t live, size_t reserved, uint16_t device)
    __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");
