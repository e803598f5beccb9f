/* The probes. They only read the job's memory. */
#include "python.h"

#define DEVICE_TYPE_CUDA 1
#define MOST_STACK_BYTES ((MOST_PIECES - 1) * PIECE_BYTES)

/* The kernel lends its helpers for reading memory only to programs under such a licence. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";

typedef struct {
  u64 pointers[3];
} Pending;

/* Calls that have not returned, by their stack pointer. */
MAP(pending, BPF_MAP_TYPE_LRU_HASH, Owned, Pending, 16384);

/* Returns whether it was sent. */
static __always_inline int send_call(struct pt_regs *registers, Process *process, Walk *walk, u32 cookie) {
  int bytes = 0;
  u64 wanted = 0;
  if (cookie & WITH_STACK) {
    /* Any thread but the first has its control block at the top of its stack. */
    wanted = this_pthread() - registers->sp;
    if (wanted > MOST_STACK_BYTES) wanted = MOST_STACK_BYTES;
    bytes = has_room_for_stacks() ? send_memory(&walk->origin, PART_STACK, registers->sp, wanted) : -1;
    if (bytes < 0 || walk->failed) count_loss(process, LOST_STACKS);
  }
  Call *call = begin(&walk->origin, CALL, cookie, sizeof *call);
  if (!call) return 0;
  call->time_ns = bpf_ktime_get_ns();
  call->arguments[0] = registers->di;
  call->arguments[1] = registers->si;
  call->arguments[2] = registers->dx;
  call->arguments[3] = registers->cx;
  call->arguments[4] = registers->r8;
  call->arguments[5] = registers->r9;
  u64 input = 0;
  for (int index = 0; index < 6; index++)
    if (cookie / WITH_INPUT % 8 == index + 1) input = call->arguments[index];
  __builtin_memset(call->input, 0, sizeof call->input);
  /* The first field is read alone, as it may be all there is before its page ends. */
  if (input && !bpf_probe_read_user(call->input, sizeof(u32), (void *)input))
    bpf_probe_read_user(call->input + 1, sizeof call->input - sizeof(u32), (void *)(input + sizeof(u32)));
  call->instruction = registers->ip;
  call->stack_pointer = registers->sp;
  call->frame_pointer = registers->bp;
  call->return_address = word_at(registers->sp);
  call->stack = walk->hash;
  call->stack_bytes = bytes < 0 ? 0 : bytes;
  finish(call);
  return 1;
}

/* Returns whether the thread is new. */
static __always_inline int walk_python(Walk *walk, const Python *python, int always) {
  Owned key = {walk->origin.epoch, walk->origin.header.thread};
  u64 none = 0, *last_state = bpf_map_lookup_elem(&threads, &key);
  int is_new = !last_state;
  if (is_new && !bpf_map_update_elem(&threads, &key, &none, BPF_ANY)) last_state = bpf_map_lookup_elem(&threads, &key);
  name_stack(walk, python, last_state, always);
  return is_new;
}

static __always_inline int report(struct pt_regs *registers, u32 kind, u64 address, u64 size, u64 live, u64 reserved, u32 device) {
  Walk walk = {};
  Process *process = (u8)device == DEVICE_TYPE_CUDA ? identify(&walk.origin) : 0;
  if (!process) return 0;
  const Python *python = bpf_map_lookup_elem(&pythons, &walk.origin.header.pid);
  u32 detail = (u8)(device >> 8);
  if (python && word_at(python->finalizing)) {
    detail |= FINALIZING;
  } else if (python && (long)size > 0) {
    /* The native stack tells the loader whether it is one of autograd's threads. */
    if (walk_python(&walk, python, 0)) send_call(registers, process, &walk, WITH_STACK);
    if (walk.failed) count_loss(process, LOST_STACKS);
  }
  Report *event = begin(&walk.origin, kind, detail, sizeof *event);
  if (!event) {
    count_loss(process, LOST_FULL_RING);
    return 0;
  }
  event->time_ns = bpf_ktime_get_ns();
  event->address = address;
  event->size = size;
  event->live = live;
  event->reserved = reserved;
  event->stack = walk.hash;
  finish(event);
  return 0;
}

SEC("uprobe") int on_block(struct pt_regs *registers) {
  return report(registers, BLOCK, registers->di, registers->si, registers->dx, registers->cx, registers->r8);
}

SEC("uprobe") int on_no_memory(struct pt_regs *registers) {
  return report(registers, OUT_OF_MEMORY, 0, registers->di, registers->si, registers->dx, registers->cx);
}

SEC("uprobe") int on_call(struct pt_regs *registers) {
  Walk walk = {};
  Process *process = identify(&walk.origin);
  if (!process) return 0;
  u32 cookie = bpf_get_attach_cookie(registers);
  const Python *python = bpf_map_lookup_elem(&pythons, &walk.origin.header.pid);
  if (python && word_at(python->finalizing)) {
    cookie |= FINALIZING;
  } else if (python && cookie & WITH_STACK) {
    walk_python(&walk, python, 1);
  }
  if (cookie & WITH_RESULT) {
    Owned key = {walk.origin.epoch, registers->sp};
    Pending call = {{registers->di, registers->si, registers->dx}};
    for (int index = 0; index < 3; index++)
      if (!(cookie & WITH_POINTER << index)) call.pointers[index] = 0;
    if (bpf_map_update_elem(&pending, &key, &call, BPF_ANY)) {
      count_loss(process, LOST_TOO_MANY_CALLS);
      return 0;
    }
  }
  if (!send_call(registers, process, &walk, cookie)) count_loss(process, LOST_FULL_RING);
  return 0;
}

/* A return probe, or an ordinary one on the instruction after a call. */
SEC("uprobe") int on_return(struct pt_regs *registers) {
  Origin origin = {};
  Process *process = identify(&origin);
  if (!process) return 0;
  Owned key = {origin.epoch, registers->sp - sizeof(u64)};
  Pending *call = bpf_map_lookup_elem(&pending, &key);
  if (!call) return 0;
  Return *event = begin(&origin, RETURN, registers->ax, sizeof *event);
  if (event) {
    event->time_ns = bpf_ktime_get_ns();
    event->stack_pointer = key.id;
    /* Word by word, as a short struct may end with its page. */
    for (int index = 0; index < 3; index++)
      if (call->pointers[index])
        for (int word = 0; word < (index ? 5 : 1); word++)
          event->behind[index * 5 + word] = word_at(call->pointers[index] + word * sizeof(u64));
    finish(event);
  } else {
    count_loss(process, LOST_FULL_RING);
  }
  bpf_map_delete_elem(&pending, &key);
  return 0;
}

SEC("uprobe") int on_code_death(struct pt_regs *registers) {
  Origin origin = {};
  Process *process = identify(&origin);
  if (!process) return 0;
  Owned key = {origin.epoch, registers->di};
  bpf_map_delete_elem(&codes, &key);
  __sync_fetch_and_add(&process->deaths, 1);
  return 0;
}

/* What the others are measured against. */
SEC("uprobe") int do_nothing(void *registers) { return 0; }

static __always_inline int announce(const Origin *origin, u32 kind, u32 detail) {
  Header *event = begin(origin, kind, detail, sizeof *event);
  if (event) finish(event);
  return 0;
}

SEC("raw_tp") int on_fork(struct bpf_raw_tracepoint_args *tracepoint) {
  Origin origin = {};
  struct task_struct *child = (void *)tracepoint->args[1];
  if (!identify(&origin) || BPF_CORE_READ(child, pid) != BPF_CORE_READ(child, tgid)) return 0;
  u32 pid = visible_pid(child);
  Process process = {.epoch = stir(bpf_ktime_get_ns(), pid)};
  bpf_map_update_elem(&processes, &pid, &process, BPF_ANY);
  return announce(&origin, FORKED, pid);
}

SEC("raw_tp") int on_exec(void *tracepoint) {
  Origin origin = {};
  Process *process = identify(&origin);
  if (!process) return 0;
  process->epoch = stir(bpf_ktime_get_ns(), origin.header.pid);
  bpf_map_delete_elem(&pythons, &origin.header.pid);
  return announce(&origin, EXECUTED, 0);
}

SEC("raw_tp") int on_exit(void *tracepoint) {
  Origin origin = {};
  struct task_struct *task = this_task();
  if (!identify(&origin) || BPF_CORE_READ(task, signal, live.counter)) return 0;
  return announce(&origin, ENDED, 0);
}

/* The loader runs it once, in its own process. */
SEC("raw_tp") int learn_namespace(void *tracepoint) {
  struct task_struct *task = this_task();
  struct pid *pid = BPF_CORE_READ(task, thread_pid);
  home_level = BPF_CORE_READ(pid, level);
  struct upid *name = name_at(pid, home_level);
  home_namespace = (u64)BPF_CORE_READ(name, ns);
  return 0;
}
