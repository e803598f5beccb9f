// Scenes on the CUDA runtime. Each prints what it saw as JSON. gcc builds it as C, and nvcc as CUDA.
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define TURNS 20
// Several times as long as the agent waits between its questions about pools.
#define POLLS_US 300000

#define CHECK(call)                                                                                \
  do {                                                                                             \
    cudaError_t error = (call);                                                                    \
    if (error != cudaSuccess) {                                                                    \
      fprintf(stderr, "%s: error %d\n", #call, (int)error);                                        \
      exit(1);                                                                                     \
    }                                                                                              \
  } while (0)

#ifdef __CUDACC__
__global__ void clear(char *bytes) {
  bytes[threadIdx.x] = 0;
}
#endif

static void touch(void *address, cudaStream_t stream) {
#ifdef __CUDACC__
  clear<<<1, 32, 0, stream>>>((char *)address);
  CHECK(cudaGetLastError());
#else
  CHECK(cudaMemsetAsync(address, 0, 32, stream));
#endif
}

// Keeps 4 MiB at each turn, and one allocation of each other kind.
static void leak(void) {
  void *managed, *ordered, *pinned, *scratch, *kept;
  CHECK(cudaMallocManaged(&managed, 2 * MIB, cudaMemAttachGlobal));
  CHECK(cudaMallocAsync(&ordered, 6 * MIB, 0));
  CHECK(cudaHostAlloc(&pinned, 10 * MIB, cudaHostAllocDefault));
  for (int turn = 0; turn < TURNS; turn++) {
    CHECK(cudaMalloc(&scratch, MIB));
    CHECK(cudaMalloc(&kept, 4 * MIB)); // site
    touch(kept, 0);
    CHECK(cudaFree(scratch));
  }
  CHECK(cudaDeviceSynchronize());
  printf("{\"device\": %zu, \"managed\": %zu, \"stream_ordered\": %zu, \"pinned\": %zu}\n",
         TURNS * 4 * MIB, 2 * MIB, 6 * MIB, 10 * MIB);
}

static size_t size_if_known(const void *address, size_t size) {
  struct cudaPointerAttributes found;
  cudaError_t error = cudaPointerGetAttributes(&found, address);
  cudaGetLastError();
  return error == cudaSuccess && found.type != cudaMemoryTypeUnregistered ? size : 0;
}

// Asks the runtime what has outlived a reset, and then allocates in the new context.
static void reset(void) {
  void *plain, *managed, *ordered, *pinned, *later;
  CHECK(cudaMalloc(&plain, 4 * MIB));
  CHECK(cudaMallocManaged(&managed, 2 * MIB, cudaMemAttachGlobal));
  CHECK(cudaMallocAsync(&ordered, 6 * MIB, 0));
  CHECK(cudaHostAlloc(&pinned, 10 * MIB, cudaHostAllocDefault));
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaDeviceReset());
  usleep(POLLS_US);
  CHECK(cudaFree(NULL));
  printf("{\"device\": %zu, \"managed\": %zu, \"stream_ordered\": %zu, \"pinned\": %zu}\n",
         size_if_known(plain, 4 * MIB), size_if_known(managed, 2 * MIB),
         size_if_known(ordered, 6 * MIB), size_if_known(pinned, 10 * MIB));
  CHECK(cudaMalloc(&later, 32 * MIB));
}

// The pool is in use first, so the agent polls it during a capture that other threads can spoil.
static void graph(void) {
  cudaStream_t stream;
  cudaGraph_t captured;
  cudaGraphExec_t executable;
  void *ordered, *node;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaMallocAsync(&ordered, 6 * MIB, stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMallocAsync(&node, 48 * MIB, stream));
  touch(node, stream);
  usleep(POLLS_US);
  CHECK(cudaFreeAsync(node, stream));
  CHECK(cudaStreamEndCapture(stream, &captured));
  CHECK(cudaGraphInstantiateWithFlags(&executable, captured, 0));
  for (int turn = 0; turn < TURNS; turn++) {
    CHECK(cudaGraphLaunch(executable, stream));
  }
  CHECK(cudaStreamSynchronize(stream));
  usleep(POLLS_US);
  size_t reserve = 0;
  CHECK(cudaDeviceGetGraphMemAttribute(0, cudaGraphMemAttrReservedMemCurrent, &reserve));
  printf("{\"stream_ordered\": %zu, \"graph_reserve\": %zu}\n", 6 * MIB, reserve);
}

// The child inherits the agent's state but none of its threads. Its status is its call's error.
static void fork_child(void) {
  void *before, *in_child, *after;
  CHECK(cudaMalloc(&before, 4 * MIB));
  pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(cudaMalloc(&in_child, 16 * MIB) & 255);
  }
  int status;
  if (child < 0 || waitpid(child, &status, 0) != child) {
    perror("fork");
    exit(1);
  }
  CHECK(cudaMalloc(&after, 8 * MIB));
  printf("{\"child_error\": %d, \"child_signal\": %d}\n",
         WIFEXITED(status) ? WEXITSTATUS(status) : 0, WIFSIGNALED(status) ? WTERMSIG(status) : 0);
}

int main(int count, char **words) {
  const struct {
    const char *name;
    void (*play)(void);
  } scenes[] = {{"leak", leak}, {"reset", reset}, {"graph", graph}, {"fork", fork_child}};
  for (size_t i = 0; count == 2 && i < sizeof scenes / sizeof *scenes; i++) {
    if (strcmp(words[1], scenes[i].name) == 0) {
      scenes[i].play();
      return 0;
    }
  }
  fputs("Usage: runtime leak|reset|graph|fork\n", stderr);
  return 2;
}
