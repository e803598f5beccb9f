/* Memory of other processes. An importer gets zeroed pages of the right size, and no charge. */
#include "driver.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAGIC 0x6d6973757067 /* "gpusim" */

/* What the opaque bytes of an exported pointer hold. */
typedef struct {
  uint64_t magic, exporter, serial, size;
} Export;

CUresult export_description(int *descriptor, const void *description, size_t size) {
  REQUIRE(descriptor, CUDA_ERROR_INVALID_VALUE);
  int file = memfd_create("gpusim-export", MFD_CLOEXEC);
  REQUIRE(file >= 0, CUDA_ERROR_OPERATING_SYSTEM);
  if (write(file, description, size) != (ssize_t)size) {
    close(file);
    return CUDA_ERROR_OPERATING_SYSTEM;
  }
  *descriptor = file;
  return CUDA_SUCCESS;
}

CUresult import_description(void *descriptor, void *description, size_t size) {
  bool whole = pread((intptr_t)descriptor, description, size, 0) == (ssize_t)size;
  return whole ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void gpusim_foreign_ipc_handle(CUipcMemHandle *handle, uint64_t id, size_t size) {
  *handle = (CUipcMemHandle){0};
  memcpy(handle, &(Export){MAGIC, 0, id, size}, sizeof(Export));
}

static CUresult export_pointer(void *opaque, size_t size, CUdeviceptr address, RegionKind kind) {
  Region *region = arena_find(address);
  REQUIRE(opaque && region && region->kind == kind, CUDA_ERROR_INVALID_VALUE);
  memset(opaque, 0, size);
  memcpy(opaque, &(Export){MAGIC, getpid(), region->serial, region->requested_size},
         sizeof(Export));
  return CUDA_SUCCESS;
}

static CUresult open_handle(CUdeviceptr *address, const CUipcMemHandle *handle) {
  RETURN_IF_ERROR(check_context());
  Export export;
  memcpy(&export, handle, sizeof export);
  REQUIRE(address && export.magic == MAGIC, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(export.exporter != (uint64_t)getpid(), CUDA_ERROR_INVALID_CONTEXT);
  for (Region *region = arena_first(); region; region = region->next) {
    if (region->kind == REGION_IPC && region->context == current_context() &&
        region->ipc.exporter == export.exporter && region->ipc.serial == export.serial) {
      region->ipc.opens++;
      *address = region->start;
      return CUDA_SUCCESS;
    }
  }
  RETURN_IF_ERROR(allocate_in_context(address, export.size, REGION_IPC));
  Region *region = arena_find(*address);
  region->ipc = (typeof(region->ipc)){export.exporter, export.serial, 1};
  return CUDA_SUCCESS;
}

static CUresult close_handle(CUdeviceptr address) {
  Region *region = arena_at(address, REGION_IPC);
  REQUIRE(region, CUDA_ERROR_INVALID_VALUE);
  if (--region->ipc.opens == 0) {
    arena_remove(region);
  }
  return CUDA_SUCCESS;
}

static CUresult import_pointer(CUdeviceptr *address, CUmemoryPool pool, const void *opaque) {
  CUdevice device;
  RETURN_IF_ERROR(imported_pool_device(pool, &device));
  REQUIRE(address && opaque, CUDA_ERROR_INVALID_VALUE);
  Export export;
  memcpy(&export, opaque, sizeof export);
  REQUIRE(export.magic == MAGIC, CUDA_ERROR_INVALID_VALUE);
  Region *region = arena_insert(
      (Region){.kind = REGION_IMPORTED, .device = device, .requested_size = export.size}, 0);
  REQUIRE(region, CUDA_ERROR_OUT_OF_MEMORY);
  *address = region->start;
  return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  return WITH_CALLBACKS(cuIpcGetMemHandle,
                        export_pointer(handle, sizeof *handle, address, REGION_PLAIN), handle,
                        address);
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned int flags) {
  return WITH_CALLBACKS(cuIpcOpenMemHandle, open_handle(address, &handle), address, handle, flags);
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned int flags) {
  return WITH_CALLBACKS(cuIpcOpenMemHandle_v2, open_handle(address, &handle), address, handle,
                        flags);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return WITH_CALLBACKS(cuIpcCloseMemHandle, close_handle(address), address);
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *data, CUdeviceptr address) {
  return WITH_CALLBACKS(cuMemPoolExportPointer,
                        export_pointer(data, sizeof *data, address, REGION_POOLED), data, address);
}

CUresult cuMemPoolImportPointer(CUdeviceptr *address, CUmemoryPool pool,
                                CUmemPoolPtrExportData *data) {
  return WITH_CALLBACKS(cuMemPoolImportPointer, import_pointer(address, pool, data), address, pool,
                        data);
}
