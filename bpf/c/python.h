/* Walks the calling thread's Python frames. They cannot change while it is in native code. */
#pragma once

#include "events.h"

/* A walk is this many rounds of this many frames. */
#define FRAMES_PER_ROUND 128
#define MOST_THREADS 1024
#define SPAN_WORDS 16
/* The start of a thread's state, which has its id and its innermost frame. */
#define STATE_WORDS 23
#define PAGE_BYTES 4096
#define MOST_FRAMES_IN_PAGE 64
#define LONGEST_TEXT 4096

MAP(pythons, BPF_MAP_TYPE_HASH, u32, Python, 1024);
/* The state that each thread had last. */
MAP(threads, BPF_MAP_TYPE_LRU_HASH, Owned, u64, 16384);
/* What the loader has been told of: code objects by address, and stacks by fingerprint. */
MAP(codes, BPF_MAP_TYPE_LRU_HASH, Owned, u8, 65536);
MAP(stacks, BPF_MAP_TYPE_LRU_HASH, u64, u8, 131072);

/* A copy of the page that a frame lies in. A probe can be preempted by another, so it is claimed before use. */
typedef struct {
  u64 is_claimed;
  u8 bytes[PAGE_BYTES + SPAN_WORDS * sizeof(u64)];
} PageCopy;
MAP(page_copies, BPF_MAP_TYPE_PERCPU_ARRAY, u32, PageCopy, 1);

typedef struct {
  Origin origin;
  u64 frame, hash;
  u32 count, failed;
} Walk;

static __always_inline u64 stir(u64 hash, u64 word) {
  return ((hash << 29 | hash >> 35) ^ word) * 0xd6e8feb86659fd93;
}

static __always_inline u64 state_word(const u64 *words, u64 offset) {
  u64 index = offset / sizeof(u64);
  barrier_var(index);
  return index < STATE_WORDS ? words[index] : 0;
}

/* `frame` is what the thread's state has. */
static __always_inline u64 innermost_frame(const Python *python, u64 frame) {
  return frame && python->is_frame_in_cframe ? word_at(frame + python->cframe_frame) : frame;
}

/* Sets `walk->frame` if the state is this thread's. It is a function, so that its copy is off the stack before the
 * walk: nested calls share 512 bytes. */
__noinline int read_own_state(Walk *walk, const Python *python, u64 state, u64 self) {
  if (!walk || !python) return 0;
  u64 words[STATE_WORDS];
  if (bpf_probe_read_user(words, sizeof words, (void *)state) || state_word(words, python->thread_id) != self) return 0;
  walk->frame = innermost_frame(python, state_word(words, python->thread_frame));
  return 1;
}

/* Sets `walk->frame`, and returns the thread's state. The interpreter's list has it with or without the GIL. */
static __always_inline u64 find_thread(Walk *walk, const Python *python, u64 *last) {
  u64 self = this_pthread(), state = *last;
  if (state && read_own_state(walk, python, state, self)) {
    /* A state that runs nothing may have been freed. */
    if (walk->frame && (!python->has_entry_frames || word_at(walk->frame + python->frame_caller))) return state;
  }
  state = word_at(word_at(python->first_interpreter) + python->first_thread);
  for (int count = 0; state && count < MOST_THREADS; count++) {
    if (word_at(state + python->thread_id) == self) {
      walk->frame = innermost_frame(python, word_at(state + python->thread_frame));
      return *last = state;
    }
    state = word_at(state + python->thread_next);
  }
  return walk->frame = 0;
}

/* This and `send_frame` return whether there is a further frame. */
__noinline int hash_frame(Walk *walk, const Python *python) {
  if (!walk || !python) return 0;
  u64 words[SPAN_WORDS] = {}, size = python->span_bytes;
  if (size > sizeof words) return 0;
  if (bpf_probe_read_user(words, size, (void *)(walk->frame + python->span_start))) return 0;
  u64 place = words[python->place_word % SPAN_WORDS];
  /* In 3.10 it is an index, and not a pointer into the code object. */
  if (!python->frame_owner) place = stir(words[python->code_word % SPAN_WORDS], (u32)place);
  walk->hash = stir(walk->hash, place);
  walk->frame = words[python->caller_word % SPAN_WORDS];
  return walk->frame != 0;
}

__noinline int hash_round(Walk *walk, const Python *python) {
  for (int count = 0; count < FRAMES_PER_ROUND; count++)
    if (!hash_frame(walk, python)) return 0;
  return 1;
}

static __always_inline PageCopy *page_copy(void) {
  u32 first = 0;
  return bpf_map_lookup_elem(&page_copies, &first);
}

/* From 3.11 on, a frame's callers lie right below it. Each read of the job's memory is slow, so one serves for all
 * that are in its page. It gives the same hash as `hash_frame`. */
__noinline int hash_page(Walk *walk, const Python *python) {
  PageCopy *copy = page_copy();
  if (!walk || !python || !copy) return 0;
  u64 frame = walk->frame, hash = walk->hash, span_start = python->span_start;
  u64 last = (frame + span_start) % PAGE_BYTES, start = frame + span_start - last, size = last + python->span_bytes;
  barrier_var(size);
  if (size > sizeof copy->bytes || bpf_probe_read_user(copy->bytes, size, (void *)start)) return 0;
  u64 place_word = python->place_word % SPAN_WORDS, caller_word = python->caller_word % SPAN_WORDS;
  for (int count = 0; count < MOST_FRAMES_IN_PAGE; count++) {
    u64 offset = frame + span_start - start;
    if (offset > last) break;
    barrier_var(offset);
    const u64 *words = (const u64 *)(copy->bytes + offset % PAGE_BYTES);
    hash = stir(hash, words[place_word]);
    frame = words[caller_word];
  }
  walk->hash = hash;
  walk->frame = frame;
  return frame != 0;
}

__noinline int hash_round_of_pages(Walk *walk, const Python *python) {
  for (int count = 0; count < FRAMES_PER_ROUND; count++)
    if (!hash_page(walk, python)) return 0;
  return 1;
}

static __always_inline void hash_stack(Walk *walk, const Python *python) {
  PageCopy *copy = python->frame_owner ? page_copy() : 0;
  if (copy && !__sync_lock_test_and_set(&copy->is_claimed, 1)) {
    for (int round = 0; round < FRAMES_PER_ROUND && hash_round_of_pages(walk, python); round++) {}
    copy->is_claimed = 0;
  } else {
    for (int round = 0; round < FRAMES_PER_ROUND && hash_round(walk, python); round++) {}
  }
}

/* Returns the bytes that were sent, with the width of a character above the lowest 24 bits. */
__noinline int send_text(const Origin *origin, const Python *python, u32 part, u64 text) {
  if (!python) return 0;
  u32 state = word_at(text + python->text_state);
  u32 width = state >> 2 & 7, is_compact = state >> 5 & 1, is_ascii = state >> 6 & 1;
  u64 length = is_compact ? word_at(text + python->object_length) : 0;
  if (length > LONGEST_TEXT) length = LONGEST_TEXT;
  int sent = send_memory(origin, part, text + (is_ascii ? python->ascii_data : python->wide_data), length * width);
  return sent < 0 ? sent : sent | width << 24;
}

/* The code object may be gone by the time the loader could look at it. It returns 0 without room. */
__noinline int send_code(const Origin *origin, const Python *python, u64 code) {
  if (!origin || !python) return 0;
  Owned key = {origin->epoch, code};
  if (bpf_map_lookup_elem(&codes, &key)) return 1;
  int path = send_text(origin, python, PART_PATH, word_at(code + python->code_path));
  int name = send_text(origin, python, PART_NAME, word_at(code + python->code_name));
  u64 table = word_at(code + python->code_lines);
  int lines = send_memory(origin, PART_LINES, table + python->bytes_data, word_at(table + python->object_length));
  if (path < 0 || name < 0 || lines < 0) return 0;
  Code *event = begin(origin, CODE, 0, sizeof *event);
  if (!event) return 0;
  event->address = code;
  event->first_line = word_at(code + python->code_first_line);
  event->first_traceable = word_at(code + python->code_first_traceable);
  event->bytes[PART_PATH] = path & 0xffffff, event->widths[PART_PATH] = path >> 24;
  event->bytes[PART_NAME] = name & 0xffffff, event->widths[PART_NAME] = name >> 24;
  event->bytes[PART_LINES] = lines, event->widths[PART_LINES] = 1;
  finish(event);
  u8 known = 1;
  bpf_map_update_elem(&codes, &key, &known, BPF_ANY);
  return 1;
}

__noinline int send_frame(Walk *walk, const Python *python) {
  if (!walk || !python) return 0;
  /* 3.14 tags the reference in its low bits. */
  u64 frame = walk->frame, code = word_at(frame + python->frame_code) & ~3ull;
  u8 owner = 0, is_entry = 0;
  if (python->frame_owner) bpf_probe_read_user(&owner, 1, (void *)(frame + python->frame_owner));
  bpf_probe_read_user(&is_entry, 1, (void *)(frame + python->frame_is_entry));
  if (owner > python->last_shown_owner || word_at(code + python->object_type) != python->code_type) code = 0;
  Frame *event = 0;
  if (!code || send_code(&walk->origin, python, code)) event = begin(&walk->origin, FRAME, walk->count, sizeof *event);
  if (!event) {
    walk->failed = 1;
    return 0;
  }
  event->address = frame;
  event->code = code;
  event->instruction = word_at(frame + python->frame_instruction);
  event->owner = owner;
  event->is_entry = is_entry;
  finish(event);
  walk->count++;
  walk->frame = word_at(frame + python->frame_caller);
  return walk->frame != 0;
}

__noinline int send_round(Walk *walk, const Python *python) {
  for (int count = 0; count < FRAMES_PER_ROUND; count++)
    if (!send_frame(walk, python)) return 0;
  return 1;
}

/* Leaves the stack's fingerprint in `walk->hash`, or 0. Its frames are sent if it is new, or with `always`. */
__noinline int name_stack(Walk *walk, const Python *python, u64 *last_state, int always) {
  if (!walk || !python || !last_state) return 0;
  u64 state = find_thread(walk, python, last_state), innermost = walk->frame;
  if (!innermost) return 0;
  /* An address means one code object only until one dies. */
  walk->hash = stir(stir(0x9e3779b97f4a7c15, walk->origin.epoch), walk->origin.deaths);
  hash_stack(walk, python);
  u64 fingerprint = walk->hash;
  if (!always && bpf_map_lookup_elem(&stacks, &fingerprint)) return 0;

  walk->frame = innermost;
  walk->failed = !has_room_for_stacks();
  if (!walk->failed)
    for (int round = 0; round < FRAMES_PER_ROUND && send_round(walk, python); round++) {}
  Stack *event = walk->failed ? 0 : begin(&walk->origin, STACK, walk->count, sizeof *event);
  if (!event) {
    walk->failed = 1;
    return walk->hash = 0;
  }
  event->fingerprint = fingerprint;
  event->deaths = walk->origin.deaths;
  event->cframe = python->thread_cframe ? word_at(state + python->thread_cframe) : 0;
  event->goes_on = walk->frame != 0;
  finish(event);
  u8 known = 1;
  bpf_map_update_elem(&stacks, &fingerprint, &known, BPF_ANY);
  return 0;
}
