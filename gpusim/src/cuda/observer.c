/* Passes driver calls on to CUPTI. */
#include "driver.h"

static const ApiObserver *_Atomic current_observer;

void gpusim_set_api_observer(const ApiObserver *observer) {
  current_observer = observer;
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
