/* The maps, and how events get out.
 *
 * A probe can be preempted, so events are not built in per-CPU scratch space. What is long goes out in pieces, which the
 * loader joins thread by thread. Loops call global functions, which the verifier checks only once.
 *
 * Linux 6.1 refuses a map's key or value that points into a global function's argument: copy it to a local. */
#pragma once

#include "kernel.h"
#include "shared.h"

#define RING_BYTES (64 << 20)
#define MOST_PIECES 256

#define MAP(name, kind, Key, Value, size) \
  struct {                                \
    __uint(type, kind);                   \
    __type(key, Key);                     \
    __type(value, Value);                 \
    __uint(max_entries, size);            \
  } name SEC(".maps")

/* Something of one process's. */
typedef struct {
  u64 epoch, id;
} Owned;

typedef struct {
  Header header;
  u64 epoch, deaths;
} Origin;

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, RING_BYTES);
} events SEC(".maps");

MAP(processes, BPF_MAP_TYPE_HASH, u32, Process, 16384);

static __always_inline Process *identify(Origin *origin) {
  u64 ids = bpf_get_current_pid_tgid();
  origin->header = (Header){.pid = home_level ? visible_pid(this_task()) : ids >> 32, .thread = ids};
  Process *process = bpf_map_lookup_elem(&processes, &origin->header.pid);
  if (process) {
    origin->epoch = process->epoch;
    origin->deaths = process->deaths;
  }
  return process;
}

static __always_inline void count_loss(Process *process, int cause) {
  __sync_fetch_and_add(&process->lost[cause], 1);
}

static __always_inline void *begin(const Origin *origin, u32 kind, u32 detail, u64 size) {
  Header *header = bpf_ringbuf_reserve(&events, size, 0);
  if (header) *header = (Header){kind, origin->header.pid, origin->header.thread, detail};
  return header;
}

/* The loader polls. Waking it would cost the job an interrupt. */
static __always_inline void finish(void *event) { bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP); }

/* Stacks leave a quarter of the ring to the events that keep the ledger right. */
static __always_inline int has_room_for_stacks(void) {
  return bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) < RING_BYTES / 4 * 3;
}

/* Sends up to the next boundary, so that it never spans two pages. It returns how much, or -1 without room. */
__noinline int send_piece(const Origin *origin, u32 part, u64 start, u32 offset, u32 length) {
  if (!origin || offset >= length) return 0;
  u64 size = PIECE_BYTES - (start + offset) % PIECE_BYTES;
  if (size > length - offset) size = length - offset;
  barrier_var(size);
  if (size > PIECE_BYTES) return 0;
  Piece *piece = begin(origin, PIECE, part, sizeof *piece);
  if (!piece) return -1;
  if (bpf_probe_read_user(piece->bytes, size, (void *)(start + offset))) {
    bpf_ringbuf_discard(piece, BPF_RB_NO_WAKEUP);
    return 0;
  }
  piece->offset = offset;
  piece->length = size;
  finish(piece);
  return size;
}

/* Sends as much of the job's memory as can be read. It returns how much, or -1 without room. */
__noinline int send_memory(const Origin *origin, u32 part, u64 start, u32 length) {
  u32 sent = 0;
  for (int count = 0; count < MOST_PIECES; count++) {
    int size = send_piece(origin, part, start, sent, length);
    if (size < 0) return -1;
    if (size == 0) break;
    sent += size;
  }
  return sent;
}
