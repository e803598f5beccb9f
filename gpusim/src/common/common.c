#include "common/common.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHUNK_SIZE (4 * KiB)

void abort_not_simulated(const char *function, const char *library) {
  fprintf(stderr, "gpusim: %s is not simulated; add it under gpusim/src/%s/ (see docs/gpusim.md)\n",
          function, library);
  abort();
}

size_t setting(const char *name, size_t fallback) {
  const char *text = getenv(name);
  if (!text || !*text) {
    return fallback;
  }
  char *end;
  errno = 0;
  size_t value = strtoull(text, &end, 10);
  if (!isdigit((unsigned char)*text) || *end || errno) {
    fprintf(stderr, "gpusim: %s must be a whole number, not '%s'\n", name, text);
    _exit(2);
  }
  return value;
}

int installed_device_count(void) {
  return min_size(setting("GPUSIM_DEVICES", 1), MAX_DEVICES);
}

void device_uuid(int installed_index, char bytes[16]) {
  strncpy(bytes, "gpusim", 16);
  bytes[15] = installed_index + 1;
}

void device_uuid_text(int installed_index, char text[UUID_TEXT_SIZE]) {
  char bytes[16];
  device_uuid(installed_index, bytes);
  text = stpcpy(text, "GPU");
  for (int i = 0; i < 16; i++) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) {
      *text++ = '-';
    }
    text += sprintf(text, "%02hhx", bytes[i]);
  }
}

void *allocate_zeroed(size_t size) {
  void *memory = calloc(1, size);
  if (!memory) {
    perror("gpusim: calloc");
    abort();
  }
  return memory;
}

void copy_sparsely(void *destination, const void *source, size_t size) {
  for (size_t offset = 0; offset < size; offset += CHUNK_SIZE) {
    char *to = (char *)destination + offset;
    const char *from = (const char *)source + offset;
    size_t length = min_size(size - offset, CHUNK_SIZE);
    if (memcmp(to, from, length) != 0) {
      memmove(to, from, length);
    }
  }
}

void set_sparsely(void *destination, int value, size_t size) {
  char pattern[CHUNK_SIZE];
  memset(pattern, value, sizeof pattern);
  for (size_t offset = 0; offset < size; offset += CHUNK_SIZE) {
    copy_sparsely((char *)destination + offset, pattern, min_size(size - offset, CHUNK_SIZE));
  }
}
