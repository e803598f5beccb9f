/* The private link through which the driver tells CUPTI about its calls. */
#pragma once

#include <cupti.h>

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

/* Contexts are primary contexts, so one is no more than its device. */
struct CUctx_st {
  CUdevice device;
};

typedef void ApiObserver(ApiCall *call, CUpti_ApiCallbackSite site, CUcontext context);

void gpusim_set_api_observer(ApiObserver *observer);
