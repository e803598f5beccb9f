// A profiler that is linked to CUPTI. Like PyTorch, it also needs the activity API.
#include <stddef.h>

typedef void Callback(void);
int cuptiSubscribe(void **handle, Callback *callback, void *user_data);
int cuptiSubscribe_v2(void **handle, Callback *callback, void *user_data, void *options);
int cuptiActivityFlushAll(unsigned flags);

static void *handle;

static void ignore(void) {}

int subscribe(void) {
  return cuptiSubscribe(&handle, ignore, NULL);
}

int subscribe_v2(void) {
  return cuptiSubscribe_v2(&handle, ignore, NULL, NULL);
}

int flush(void) {
  return cuptiActivityFlushAll(0);
}
