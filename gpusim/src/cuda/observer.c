/* Passes driver calls on to CUPTI. */
#include "driver.h"

static ApiObserver *_Atomic current_observer;

void gpusim_set_api_observer(ApiObserver *observer) {
  current_observer = observer;
}

void notify_observer(ApiCall *call, CUpti_ApiCallbackSite site) {
  ApiObserver *observer = current_observer;
  if (observer) {
    observer(call, site, current_context());
  }
}
