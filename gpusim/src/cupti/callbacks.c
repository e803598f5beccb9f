/* CUPTI's callback API: one subscriber, which hears of the driver calls that it has enabled. */
#include <stdatomic.h>
#include <stdbool.h>

#include "common/api_observer.h"
#include "common/simulator.h"

/* Never freed, so that a stale handle cannot be mistaken for a later subscriber's. */
struct CUpti_Subscriber_st {
  CUpti_CallbackFunc callback;
  void *user_data;
  _Atomic bool enabled[CUPTI_CB_DOMAIN_SIZE][CUPTI_DRIVER_TRACE_CBID_SIZE];
};

static _Atomic CUpti_SubscriberHandle subscriber;
static _Atomic uint32_t last_correlation_id;

/* No lock is held, so callbacks of different threads overlap, and may call CUPTI. */
static void deliver(ApiCall *call, CUpti_ApiCallbackSite site, CUcontext context) {
  CUpti_SubscriberHandle listener = subscriber;
  if (!listener || !listener->enabled[CUPTI_CB_DOMAIN_DRIVER_API][call->id]) {
    return;
  }
  if (site == CUPTI_API_ENTER) {
    call->entered_by = listener;
    call->correlation_id = ++last_correlation_id;
  } else if (call->entered_by != listener) {
    return;
  }
  CUpti_CallbackData data = {
      .callbackSite = site,
      .functionName = call->name,
      .functionParams = call->params,
      /* CUPTI promises it only at exit, so a tool that reads it earlier should fail here too. */
      .functionReturnValue = site == CUPTI_API_EXIT ? &call->result : NULL,
      .context = context,
      .contextUid = context ? context->uid : 0,
      .correlationData = &call->correlation_data,
      .correlationId = call->correlation_id,
  };
  listener->callback(listener->user_data, CUPTI_CB_DOMAIN_DRIVER_API, call->id, &data);
}

static void announce(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
  CUpti_SubscriberHandle listener = subscriber;
  if (listener && listener->enabled[domain][id]) {
    listener->callback(listener->user_data, domain, id, data);
  }
}

static void deliver_resource(CUpti_CallbackIdResource id, CUcontext context) {
  announce(CUPTI_CB_DOMAIN_RESOURCE, id, &(CUpti_ResourceData){.context = context});
}

static const ApiObserver observer = {deliver, deliver_resource};

void gpusim_fail_cupti(void) {
  CUpti_StateData data = {.notification = {CUPTI_ERROR_UNKNOWN, "gpusim was asked to fail"}};
  announce(CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR, &data);
  cuptiFinalize();
}

static CUptiResult subscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback,
                             void *user_data) {
  if (!handle || !callback) {
    return CUPTI_ERROR_INVALID_PARAMETER;
  }
  if (!gpusim_add_api_observer(&observer)) {
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  }
  *handle = allocate_zeroed(sizeof **handle);
  (*handle)->callback = callback;
  (*handle)->user_data = user_data;
  subscriber = *handle;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback,
                           void *user_data) {
  return subscribe(handle, callback, user_data);
}

/* As on a driver before r610, it cannot share the slot. */
CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback,
                              void *user_data, CUpti_SubscriberParams *options) {
  if (options && options->structSize == 0) {
    return CUPTI_ERROR_INVALID_PARAMETER;
  }
  return subscribe(handle, callback, user_data);
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  if (!handle || !atomic_compare_exchange_strong(&subscriber, &handle, NULL)) {
    return CUPTI_ERROR_INVALID_PARAMETER;
  }
  gpusim_remove_api_observer(&observer);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize(void) {
  subscriber = NULL;
  gpusim_remove_api_observer(&observer);
  return CUPTI_SUCCESS;
}

static bool can_enable(CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  return handle && handle == subscriber && domain > CUPTI_CB_DOMAIN_INVALID &&
         domain < CUPTI_CB_DOMAIN_SIZE;
}

/* Zero for the domains that can be enabled, and stay silent. */
static CUpti_CallbackId id_limit(CUpti_CallbackDomain domain) {
  switch (domain) {
  case CUPTI_CB_DOMAIN_DRIVER_API:
    return CUPTI_DRIVER_TRACE_CBID_SIZE;
  case CUPTI_CB_DOMAIN_RESOURCE:
    return CUPTI_CBID_RESOURCE_SIZE;
  case CUPTI_CB_DOMAIN_STATE:
    return CUPTI_CBID_STATE_SIZE;
  default:
    return 0;
  }
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  if (!can_enable(handle, domain)) {
    return CUPTI_ERROR_INVALID_PARAMETER;
  }
  if (id_limit(domain) > 0) {
    /* Triton's profiler passes the invalid id 0, and fails unless that is accepted. */
    if (id >= id_limit(domain)) {
      return CUPTI_ERROR_INVALID_PARAMETER;
    }
    handle->enabled[domain][id] = enable;
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle,
                              CUpti_CallbackDomain domain) {
  if (!can_enable(handle, domain)) {
    return CUPTI_ERROR_INVALID_PARAMETER;
  }
  for (CUpti_CallbackId id = 1; id < id_limit(domain); id++) {
    handle->enabled[domain][id] = enable;
  }
  return CUPTI_SUCCESS;
}
