/* The private link through which the driver tells CUPTI about its calls. */
#pragma once

#include <cupti.h>
#include <stdbool.h>

/* One driver call. The same object is shown to the observer at entry and at exit. */
typedef struct {
  CUpti_CallbackId id;
  const char *name;
  const void *params;
  CUresult result;

  /* The observer's own notes, zero at entry. */
  uint64_t correlation_data;
  uint32_t correlation_id;
  CUpti_SubscriberHandle entered_by;
} ApiCall;

/* Never freed, so that a thread on which a destroyed context is current gets an error. */
struct CUctx_st {
  CUdevice device;
  uint32_t uid; /* new each time that a primary context comes to life */
  _Atomic bool alive;
  bool primary;
  int references; /* of a primary context */
};

typedef struct {
  void (*call)(ApiCall *call, CUpti_ApiCallbackSite site, CUcontext context);
  void (*resource)(CUpti_CallbackIdResource id, CUcontext context);
} ApiObserver;

/* The driver has one slot, however many copies of CUPTI are loaded. False if it is taken. */
bool gpusim_add_api_observer(const ApiObserver *observer);
void gpusim_remove_api_observer(const ApiObserver *observer);
