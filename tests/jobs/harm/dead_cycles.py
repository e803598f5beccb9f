"""Usage: dead_cycles.py CHILDREN. In each, threads leave dead cycles that hold a tensor and a grad_fn."""

import collections
import os
import sys
import threading

import torch


class Record:
    def __init__(self, output):
        self.copy = output.detach().clone()
        self.node = output.grad_fn
        self.me = self


def work(weight):
    for _ in range(1000):
        Record((weight * 2).sin())


def child():
    weight = torch.ones(1 << 14, device="cuda", requires_grad=True)
    threads = [threading.Thread(target=work, args=[weight]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


statuses = collections.Counter()
for _ in range(int(sys.argv[1])):
    if (pid := os.fork()) == 0:
        child()
        os._exit(0)
    statuses[os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])] += 1
print(dict(statuses))
