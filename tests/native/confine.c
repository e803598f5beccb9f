/* Runs a command under a seccomp filter that kills it for a return probe's system call, as containers' do. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>

#define SYS_URETPROBE 335
/* The compiler's flags may name another call and action. */
#ifndef CALL
#define CALL SYS_URETPROBE
#define ACTION SECCOMP_RET_KILL_PROCESS
#endif

int main(int count, char **words) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, CALL, 0, 1),
      BPF_STMT(BPF_RET, ACTION),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
  if (count < 2 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
    return 126;
  execvp(words[1], words + 1);
  return 127;
}
