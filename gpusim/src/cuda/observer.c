/* Passes driver calls on to CUPTI. */
#include "driver.h"

#include <stdatomic.h>

static const ApiObserver *_Atomic current_observer;

bool gpusim_add_api_observer(const ApiObserver *observer) {
  const ApiObserver *nobody = NULL;
  return atomic_compare_exchange_strong(&current_observer, &nobody, observer);
}

void gpusim_remove_api_observer(const ApiObserver *observer) {
  atomic_compare_exchange_strong(&current_observer, &observer, NULL);
}

void notify_observer(ApiCall *call, CUpti_ApiCallbackSite site) {
  const ApiObserver *observer = current_observer;
  if (observer) {
    observer->call(call, site, current_context());
  }
}

void notify_resource(CUpti_CallbackIdResource id, CUcontext context) {
  const ApiObserver *observer = current_observer;
  if (observer) {
    observer->resource(id, context);
  }
}
