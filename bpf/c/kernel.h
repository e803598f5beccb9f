/* The little that the probes need of the kernel. libbpf fits the offsets to the running kernel's BTF. */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

typedef __u8 u8;
typedef __u32 u32;
typedef __u64 u64;

/* x86-64's, which never changes. */
struct pt_regs {
  u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct upid {
  int nr;
  struct pid_namespace *ns;
};
struct pid {
  unsigned int level;
  struct upid numbers[1];
};
struct thread_struct {
  unsigned long fsbase;
};
typedef struct {
  int counter;
} atomic_t;
struct signal_struct {
  atomic_t live;
};
struct task_struct {
  int pid, tgid;
  struct task_struct *group_leader;
  struct pid *thread_pid;
  struct signal_struct *signal;
  struct thread_struct thread;
};
#pragma clang attribute pop

/* gpuleak's own pid namespace, and how deep that lies. */
u64 home_namespace;
u32 home_level;

static __always_inline struct task_struct *this_task(void) {
  return (struct task_struct *)bpf_get_current_task();
}

static __always_inline struct upid *name_at(struct pid *pid, u32 level) {
  return (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
}

/* The process's id as gpuleak sees it, or 0 if it does not. */
static __always_inline u32 visible_pid(struct task_struct *task) {
  struct pid *pid = BPF_CORE_READ(task, group_leader, thread_pid);
  struct upid *name = name_at(pid, home_level);
  if (BPF_CORE_READ(pid, level) < home_level || (u64)BPF_CORE_READ(name, ns) != home_namespace) return 0;
  return BPF_CORE_READ(name, nr);
}

/* What pthread_self() gives. */
static __always_inline u64 this_pthread(void) {
  return bpf_get_current_task_btf()->thread.fsbase;
}

/* It is 0 if the memory cannot be read. */
static __always_inline u64 word_at(u64 address) {
  u64 word;
  bpf_probe_read_user(&word, sizeof word, (void *)address);
  return word;
}
