/* Virtual memory management, which PyTorch's expandable segments use. Contents belong to the
 * mapping and not to the handle, so two mappings of one handle do not alias. */
#include "driver.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* What an exported file descriptor holds. */
typedef struct {
  uint64_t creator, serial;
  size_t size;
  CUmemAllocationProp properties;
} Description;

/* What a handle points to. It goes only after every release and every unmap. */
typedef struct Physical {
  Description description;
  bool imported; /* the memory is its creator's */
  int handles, mappings;
  struct Physical *next;
} Physical;

typedef struct Mapping {
  CUdeviceptr start;
  size_t size;
  Physical *physical;
  struct Mapping *next;
} Mapping;

static Physical *physicals;
static Mapping *mappings;

static bool is_whole_granules(size_t size) {
  return size > 0 && size % GRANULARITY == 0;
}

static bool is_on_device(const CUmemAllocationProp *properties) {
  return properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
}

static Physical *find_physical(CUmemGenericAllocationHandle handle) {
  Physical *physical = physicals;
  while (physical && (uintptr_t)physical != handle) {
    physical = physical->next;
  }
  return physical && physical->handles > 0 ? physical : NULL;
}

static Mapping *find_mapping(CUdeviceptr start, size_t size) {
  Mapping *mapping = mappings;
  while (mapping && (mapping->start >= start + size || start >= mapping->start + mapping->size)) {
    mapping = mapping->next;
  }
  return mapping;
}

static CUmemGenericAllocationHandle add_physical(Description description, bool imported) {
  Physical *physical = allocate_zeroed(sizeof *physical);
  *physical = (Physical){description, imported, .handles = 1, .next = physicals};
  physicals = physical;
  return (uintptr_t)physical;
}

static void free_if_unreferenced(Physical *physical) {
  if (physical->handles > 0 || physical->mappings > 0) {
    return;
  }
  const Description *description = &physical->description;
  if (!physical->imported && is_on_device(&description->properties)) {
    refund_device(description->properties.location.id, description->size);
  }
  Physical **link = &physicals;
  while (*link != physical) {
    link = &(*link)->next;
  }
  *link = physical->next;
  free(physical);
}

static bool is_reserved(CUdeviceptr start, size_t size) {
  Region *region = arena_find(start);
  return is_whole_granules(size) && start % GRANULARITY == 0 && region &&
         region->kind == REGION_RESERVED && size <= region->start + region->size - start;
}

static CUresult reserve_addresses(CUdeviceptr *start, size_t size, size_t alignment) {
  REQUIRE(start && size > 0, CUDA_ERROR_INVALID_VALUE);
  CUdevice device = current_context() ? current_context()->device : 0;
  Region *region = arena_insert(
      (Region){.kind = REGION_RESERVED, .device = device, .requested_size = size}, alignment);
  REQUIRE(region, CUDA_ERROR_OUT_OF_MEMORY);
  *start = region->start;
  return CUDA_SUCCESS;
}

static CUresult free_addresses(CUdeviceptr start, size_t size) {
  Region *region = arena_at(start, REGION_RESERVED);
  REQUIRE(region && region->requested_size == size, CUDA_ERROR_INVALID_VALUE);
  arena_remove(region);
  return CUDA_SUCCESS;
}

static CUresult create_physical(CUmemGenericAllocationHandle *handle, size_t size,
                                const CUmemAllocationProp *properties) {
  static uint64_t last_serial;
  REQUIRE(handle && properties && is_whole_granules(size), CUDA_ERROR_INVALID_VALUE);
  CUmemLocation location = properties->location;
  if (is_on_device(properties)) {
    RETURN_IF_ERROR(check_device(location.id));
    REQUIRE(charge_device(location.id, size), CUDA_ERROR_OUT_OF_MEMORY);
  } else {
    REQUIRE((location.type == CU_MEM_LOCATION_TYPE_HOST && !properties->requestedHandleTypes) ||
                location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA,
            CUDA_ERROR_INVALID_VALUE);
    REQUIRE(size <= HOST_CAPACITY, CUDA_ERROR_OUT_OF_MEMORY);
  }
  *handle = add_physical((Description){getpid(), ++last_serial, size, *properties}, false);
  return CUDA_SUCCESS;
}

static CUresult release_physical(Physical *physical) {
  REQUIRE(physical, CUDA_ERROR_INVALID_VALUE);
  physical->handles--;
  free_if_unreferenced(physical);
  return CUDA_SUCCESS;
}

static CUresult map_physical(CUdeviceptr start, size_t size, size_t offset, Physical *physical) {
  REQUIRE(physical && size <= physical->description.size, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(offset == 0 && is_reserved(start, size) && !find_mapping(start, size),
          CUDA_ERROR_INVALID_VALUE);
  physical->mappings++;
  arena_reset_pages(start, size, PROT_READ | PROT_WRITE);
  Mapping *mapping = allocate_zeroed(sizeof *mapping);
  *mapping = (Mapping){start, size, physical, mappings};
  mappings = mapping;
  return CUDA_SUCCESS;
}

/* One range may cover several mappings, but not part of one. */
static CUresult unmap_range(CUdeviceptr start, size_t size) {
  REQUIRE(is_reserved(start, size), CUDA_ERROR_INVALID_VALUE);
  Mapping *first = find_mapping(start, 1), *last = find_mapping(start + size - 1, 1);
  REQUIRE(!first || first->start == start, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(!last || last->start + last->size == start + size, CUDA_ERROR_INVALID_VALUE);
  arena_reset_pages(start, size, PROT_NONE);
  for (Mapping **link = &mappings; *link;) {
    Mapping *mapping = *link;
    if (mapping->start - start < size) {
      *link = mapping->next;
      mapping->physical->mappings--;
      free_if_unreferenced(mapping->physical);
      free(mapping);
    } else {
      link = &mapping->next;
    }
  }
  return CUDA_SUCCESS;
}

static CUresult retain_physical(CUmemGenericAllocationHandle *handle, void *address) {
  Mapping *mapping = find_mapping((CUdeviceptr)address, 1);
  REQUIRE(handle && mapping, CUDA_ERROR_INVALID_VALUE);
  mapping->physical->handles++;
  *handle = (uintptr_t)mapping->physical;
  return CUDA_SUCCESS;
}

static CUresult export_physical(int *descriptor, Physical *physical,
                                CUmemAllocationHandleType type) {
  REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
  REQUIRE(physical && physical->description.properties.requestedHandleTypes & type,
          CUDA_ERROR_INVALID_VALUE);
  return export_description(descriptor, &physical->description, sizeof(Description));
}

static CUresult import_physical(CUmemGenericAllocationHandle *handle, void *descriptor,
                                CUmemAllocationHandleType type) {
  REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
  Description wanted;
  RETURN_IF_ERROR(import_description(descriptor, &wanted, sizeof wanted));
  for (Physical *known = physicals; known; known = known->next) {
    if (known->description.creator == wanted.creator &&
        known->description.serial == wanted.serial) {
      known->handles++;
      *handle = (uintptr_t)known;
      return CUDA_SUCCESS;
    }
  }
  *handle = add_physical(wanted, true);
  return CUDA_SUCCESS;
}

static CUresult read_properties(CUmemAllocationProp *properties, Physical *physical) {
  REQUIRE(properties && physical, CUDA_ERROR_INVALID_VALUE);
  *properties = physical->description.properties;
  return CUDA_SUCCESS;
}

void add_virtual_memory_to_books(Books *books) {
  for (Physical *physical = physicals; physical; physical = physical->next) {
    const CUmemAllocationProp *properties = &physical->description.properties;
    if (physical->imported) {
      continue;
    }
    if (is_on_device(properties)) {
      books->devices[properties->location.id].virtual_memory += physical->description.size;
    } else {
      books->pinned += physical->description.size;
    }
  }
}

CUresult cuMemAddressReserve(CUdeviceptr *start, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  return WITH_CALLBACKS(cuMemAddressReserve, reserve_addresses(start, size, alignment), start, size,
                        alignment, hint, flags);
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t size) {
  return WITH_CALLBACKS(cuMemAddressFree, free_addresses(start, size), start, size);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
  return WITH_CALLBACKS(cuMemCreate, create_physical(handle, size, properties), handle, size,
                        properties, flags);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return WITH_CALLBACKS(cuMemRelease, release_physical(find_physical(handle)), handle);
}

CUresult cuMemMap(CUdeviceptr start, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return WITH_CALLBACKS(cuMemMap, map_physical(start, size, offset, find_physical(handle)), start,
                        size, offset, handle, flags);
}

CUresult cuMemUnmap(CUdeviceptr start, size_t size) {
  return WITH_CALLBACKS(cuMemUnmap, unmap_range(start, size), start, size);
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
  return WITH_CALLBACKS(cuMemRetainAllocationHandle, retain_physical(handle, address), handle,
                        address);
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return WITH_CALLBACKS(cuMemExportToShareableHandle,
                        export_physical(shareable, find_physical(handle), type), shareable, handle,
                        type, flags);
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type) {
  return WITH_CALLBACKS(cuMemImportFromShareableHandle, import_physical(handle, shareable, type),
                        handle, shareable, type);
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle) {
  return LOCKED(read_properties(properties, find_physical(handle)));
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
  RETURN_IF_ERROR(check_initialized());
  *granularity = GRANULARITY;
  return CUDA_SUCCESS;
}
