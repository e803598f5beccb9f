/* A tool for CUDA_INJECTION64_PATH that prints every driver callback, one a line. */
#include <cupti.h>
#include <inttypes.h>
#include <stdio.h>

static void print_call(void *prefix, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                       const void *details) {
  static uint64_t calls;
  const CUpti_CallbackData *data = details;
  int at_exit = data->callbackSite == CUPTI_API_EXIT;
  if (!at_exit) {
    *data->correlationData = ++calls;
  }
  uint32_t device = -1;
  cuptiGetDeviceId(data->context, &device);
  printf("%s %s %s id=%u call=%" PRIu64 " device=%d", (const char *)prefix,
         at_exit ? "exit" : "enter", data->functionName, id, *data->correlationData, (int)device);

  CUresult result = at_exit ? *(CUresult *)data->functionReturnValue : CUDA_ERROR_NOT_READY;
  if (at_exit) {
    printf(" result=%d", result);
  }
  if (id == CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2) {
    const cuMemAlloc_v2_params *params = data->functionParams;
    printf(" size=%zu", params->bytesize);
    if (result == CUDA_SUCCESS) {
      printf(" address=%#llx", *params->dptr);
    }
  } else if (id == CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2) {
    const cuMemFree_v2_params *params = data->functionParams;
    printf(" address=%#llx", params->dptr);
  }
  printf("\n");
}

int InitializeInjection(void) {
  CUpti_SubscriberHandle subscriber;
  CUptiResult subscribed = cuptiSubscribe(&subscriber, print_call, "callback");
  CUptiResult enabled = cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
  printf("injected subscribe=%d enable=%d nested_init=%d\n", subscribed, enabled, cuInit(0));
  return 1;
}
