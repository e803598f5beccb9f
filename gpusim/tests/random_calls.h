/* What the two halves of random_calls share. */
#pragma once

#include "common/all_forms.h"

#include <pthread.h>
#include <stdbool.h>

#include "common/simulator.h"

typedef enum {
  DEVICE,
  ORDERED,
  HOST,
  REGISTERED,
  ARRAY,
  MIPMAPPED,
  IPC,
  HANDLE,
  MAPPING,
  POOL
} Kind;

/* Something to be freed, by whichever thread takes it. */
typedef struct {
  Kind kind;
  uint64_t value;
  size_t size;
  CUcontext context; /* the one that it goes with, if any */
} Item;

typedef void Action(CUdevice device);

/* False when the device is full. Any other failure ends the program. */
#define TRY(call) succeeded(call, #call)
#define EITHER(first, second, ...) TRY((below(2) ? first : second)(__VA_ARGS__))
bool succeeded(CUresult result, const char *call);

uint64_t below(uint64_t limit);
void keep(Kind kind, uint64_t value, size_t size);
void free_item(Item item);

/* Read-locked during a capture. Waiting for a whole context would invalidate that. */
extern pthread_rwlock_t capture_lock;

/* Each leaves something alive. */
extern Action *const actions[];
extern const size_t action_count;
void allocate_too_much(CUdevice device);
