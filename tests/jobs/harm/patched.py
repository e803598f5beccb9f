"""Prints each call that gpuleak makes of a function which gevent has replaced."""

from gevent import monkey

monkey.patch_all()

import atexit  # noqa: E402
import sys  # noqa: E402
import threading  # noqa: E402
import time  # noqa: E402

import torch  # noqa: E402


def watch(frame, event, _):
    if event == "call" and "/gevent/" in frame.f_code.co_filename:
        callers = [frame.f_back, frame.f_back and frame.f_back.f_back]
        if any(caller and caller.f_code.co_filename.startswith("<gpuleak _") for caller in callers):
            print("gpuleak called", frame.f_code.co_name)


def beat():
    while True:
        if closed:
            print("a greenlet ran after the last atexit handler", flush=True)
        time.sleep(0.01)


closed = []
sys.setprofile(watch)
threading.Thread(target=beat, daemon=True).start()
optimizer = torch.optim.SGD([torch.ones(1 << 20, device="cuda", requires_grad=True)])
optimizer.step()
optimizer.load_state_dict(optimizer.state_dict())
atexit.register(closed.append, True)
print("end")
