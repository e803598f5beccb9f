"""Computes small results on the CPU, as jobs act on them: masks, lengths, counters and flags.

The CUDA kernel is still called, so it allocates as it would, and does nothing. What is not computed is zeros.
"""

from __future__ import annotations

from typing import Any, Callable

import torch

from ..agent import Agent
from . import operators
from .dispatch import Call, intercept, operators_named, tensors_in
from .guesses import Guesses
from .memory import is_float, is_known, is_small, note_written, on_host

# These do not read the tensor that they write.
OVERWRITING = ("fill_", "zero_")
# Pickled objects travel between ranks as bytes.
MOST_PICKLED_BYTES = 1 << 26
# For an operator that looks at every element, but gives few.
MOST_SEARCHED = 1 << 22
TIE_BREAK = 0.01
FULL_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# What the CPU raises for a type that it lacks, or for an index that is garbage.
CPU_FAILURES = (RuntimeError, IndexError, TypeError, ValueError)


def install(agent: Agent) -> None:
    guesses = Guesses(agent)
    values = Values(guesses)
    computed = [name + suffix for name in operators.COMPUTED for suffix in ("", "_")]
    handlers: list[tuple[list[str], Callable[[Call], Any]]] = [
        (computed, compute),
        (operators.COMPARING, compare),
        (["all"], check_all),
        (["equal"], values.equal),
        (operators.ORDERING, values.order),
        (operators.SELECTING, values.select),
        (other_in_place_operators(computed), forget),
        (["multinomial"], sample),
        (["_local_scalar_dense"], values.read),
    ]
    for names, handler in handlers:
        for operator in (operator for name in names for operator in operators_named(name)):
            if operator.has_kernel("CUDA") and not operator.has_kernel("BackendSelect"):
                is_wrapping = operator.overload.__name__ in operators.WRAPPING
                intercept(operator, with_tensor if is_wrapping else handler, guesses.give_up)
    # Each of these has one kernel for all devices.
    for name, handler in (("copy_", values.copy), ("_is_all_true", pass_check)):
        for operator in operators_named(name):
            if operator.has_kernel("CompositeExplicitAutograd"):
                intercept(operator, handler, guesses.give_up)
    if torch.__version__.startswith("2.0."):
        # Its distributions do not yet check their arguments through `_is_all_true`.
        torch.distributions.Distribution.set_default_validate_args(False)


def other_in_place_operators(computed: list[str]) -> list[str]:
    everything = (name.split(".")[0] for name in torch._C._dispatch_get_all_op_names())
    names = {name[len("aten::") :] for name in everything if name.startswith("aten::") and name.endswith("_")}
    return sorted(name for name in names - set(computed) if not name.startswith(operators.NOT_FORGETTING))


def is_raw_bytes(tensor: Any) -> bool:
    """A pickle, or a storage that is being saved."""
    return tensor.dtype == torch.uint8 and tensor.dim() == 1


def all_on_host(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [all_on_host(item) for item in value]
    return on_host(value) if isinstance(value, torch.Tensor) else value


def on_cpu(call: Call, first: Any = None) -> list[Any] | None:
    """`first` takes the place of the first argument. An `out` tensor is made anew."""
    args = all_on_host(call.args if first is None else (first, *call.args[1:]))
    options = {name: all_on_host(value) for name, value in call.input_options().items()}
    for name, output in zip(call.operator.outputs, call.given_outputs()):
        options[name] = torch.empty(0, dtype=output.dtype, device="cpu")
    try:
        return tensors_in([call.operator.overload(*args, **options)])
    except CPU_FAILURES:
        return None


def write(outputs: list[Any], results: list[Any] | None, are_known: bool) -> None:
    for index, output in enumerate(outputs):
        is_written = results is not None and store(output, results[index])
        note_written(output, is_written and are_known)


def store(output: Any, result: Any) -> bool:
    try:
        on_host(output).copy_(result)
    except CPU_FAILURES:
        return False
    return True


def compute(call: Call) -> Any:
    """Unknown inputs are computed with too, so that a zero loss is finite and a penalty has its effect."""
    read = call.args[1:] if call.operator.name in OVERWRITING else call.args
    inputs = tensors_in([*read, *call.input_options().values()])
    are_small = all(map(is_small, inputs))
    are_known = are_small and all(map(is_known, inputs))
    # It is taken first, as gpusim itself carries out a few kernels.
    is_in_place = call.operator.name.endswith("_")
    before = on_host(call.args[0]).clone() if is_in_place and are_small and is_small(call.args[0]) else None
    result = call.run()
    outputs = tensors_in([result])
    results = on_cpu(call, before) if are_small and all(map(is_small, outputs)) else None
    write(outputs, results if are_known or not results else list(map(finite, results)), are_known)
    return result


def finite(result: Any) -> Any:
    """Zeros lead to 0/0 and log(0), and jobs stop at a loss that is not finite."""
    return result.nan_to_num(posinf=0.0) if result.dtype in FULL_FLOATS else result


def with_tensor(call: Call) -> Any:
    place, form = operators.WRAPPING[call.operator.overload.__name__]
    number = call.args[place]
    other = call.args[1 - place]
    args = list(call.args)
    args[place] = torch.scalar_tensor(number, dtype=torch.result_type(number, other), device=other.device)
    return getattr(call.operator.overload.overloadpacket, form)(*args, **call.options)


def compare(call: Call) -> Any:
    """Large tensors are zeros, so one zero stands for them. That makes `isfinite` true of a gradient."""
    result = compute(call)
    if is_small(result) and not all(map(is_small, tensors_in(call.args))):
        zeros = [
            torch.zeros((), device="cpu") if isinstance(value, torch.Tensor) else value for value in call.args
        ]
        write([result], [getattr(torch, call.operator.name)(*zeros)], False)
    return result


def check_all(call: Call) -> Any:
    """Of a mask that is too large to compute, this is nearly always a check that passes."""
    result = compute(call)
    if is_small(result) and not is_small(call.args[0]):
        write([result], [True], False)
    return result


def forget(call: Call) -> Any:
    write(tensors_in(call.args[:1]), None, False)
    return call.run()


def sample(call: Call) -> Any:
    """Some releases check on the host that the probabilities are not all zero."""
    try:
        return call.run()
    except RuntimeError as error:
        if "invalid multinomial" not in str(error) and "probability tensor" not in str(error):
            raise
    probabilities, count = call.args[:2]
    return probabilities.new_zeros((*probabilities.shape[:-1], count), dtype=torch.int64)


def pass_check(call: Call) -> Any:
    """PyTorch asks this only to raise an error, as for probabilities that do not add up to one."""
    result = call.run()
    if not is_known(result):
        write([result], [True], True)
    return result


class Values:
    def __init__(self, guesses: Guesses) -> None:
        self.guesses = guesses
        # Of its own, so that the job's random numbers stay as they are.
        self.generator = torch.Generator().manual_seed(0)

    def order(self, call: Call) -> Any:
        """Unknown scores are mostly equal, and the ties are broken at random."""
        scores = call.args[0]
        result = compute(call)
        indexes = tensors_in([result])[-1]
        if is_float(scores) and not (is_known(scores) or is_float(indexes) or scores.numel() > MOST_SEARCHED):
            noise = torch.rand(scores.shape, generator=self.generator, dtype=torch.float32, device="cpu")
            results = on_cpu(call, noise.mul_(TIE_BREAK).add_(on_host(scores)))
            write([indexes], results and results[-1:], False)
        return result

    def select(self, call: Call) -> Any:
        """The CUDA kernel would size its result by a count that nothing has written."""
        source = call.args[0]
        is_exact = is_known(source)
        if not is_exact:
            self.guesses.tell("shape")
        # A large mask is zeros, which gpusim's count of none suits.
        is_large_mask = call.operator.name == "nonzero" and source.numel() > MOST_SEARCHED
        results = None if is_large_mask else on_cpu(call)
        if results is None:
            return call.run()
        outputs = call.given_outputs() or [source.new_empty(0, dtype=found.dtype) for found in results]
        for output, found in zip(outputs, results):
            output.resize_(found.shape)
        write(outputs, results, is_exact)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def equal(self, call: Call) -> bool:
        """Its CUDA kernel compares without asking the dispatcher."""
        first, second = call.args
        if not (is_known(first) and is_known(second)):
            self.guesses.tell("branch")
        if is_small(first) and is_small(second):
            return torch.equal(on_host(first), on_host(second))
        call.run()
        return first.shape == second.shape

    def read(self, call: Call) -> Any:
        self.note_read(call.args[0])
        return call.run()

    def copy(self, call: Call) -> Any:
        target, source = call.args[:2]
        result = call.run()
        if not target.is_cuda:
            self.note_read(source)
            return result
        is_tensor = isinstance(source, torch.Tensor)
        is_pickle = is_raw_bytes(target) and target.numel() <= MOST_PICKLED_BYTES
        is_copied = is_small(target) or (is_pickle and is_tensor and not source.is_cuda)
        write([target], [all_on_host(source)] if is_copied else None, not is_tensor or is_known(source))
        return result

    def note_read(self, tensor: Any) -> None:
        if is_known(tensor) or is_raw_bytes(tensor):
            return
        if tensor.dtype == torch.bool:
            self.guesses.tell("branch")
        elif not is_float(tensor):
            self.guesses.tell("integers")
        elif is_small(tensor):
            self.guesses.tell_if_compared()
