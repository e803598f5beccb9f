"""Asks for a scan from within a destructor, where PyTorch's own pointers lead to what it is freeing.

Another thread's scan can come at the same places, since the destructors let go of the GIL.
"""

import weakref

import gpuleak
import torch


class Save(torch.autograd.Function):
    @staticmethod
    def forward(ctx, values, *saved):
        ctx.save_for_backward(*saved)
        return values + 1


def fresh():
    return torch.ones(1 << 18, device="cuda")


def looks_as_it_dies():
    tensor = fresh()
    weakref.finalize(tensor, lambda: gpuleak.why(other.grad))
    return tensor


weight, other = fresh().requires_grad_(), fresh().requires_grad_()
other.grad = fresh()
gpuleak.why(other.grad)

weight.grad = looks_as_it_dies()
weight.grad = None
weight.grad = looks_as_it_dies()
del weight.grad
weight.grad = looks_as_it_dies()
weight.grad = fresh()

output = Save.apply(weight, *[fresh() for _ in range(20)], looks_as_it_dies()) + 1
del output
output = Save.apply(weight, *[fresh() for _ in range(20)], looks_as_it_dies())
output.detach_()
output = (weight * looks_as_it_dies()) * fresh()
output.detach_()

gpuleak.why(weight.grad)
# The scan meets this context before the tensor that shows it to be alive.
saved = [fresh()]
nested = [[Save.apply(weight, *saved) + 1]]
context = nested[0][0].grad_fn.next_functions[0][0]
gpuleak.why(saved.pop())
