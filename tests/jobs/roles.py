"""Usage: roles.py KIND... Trains each kind in a process of its own, which writes its own sums to PID.json.

Each has a large batch and keeps its gradients between steps, so its peak has every role at once. A kind that
ends in `-small` has a tiny batch and new gradients at each step, so its peak is in the optimizer. One that
ends in `-count` only counts the activations of one step.
"""

import json
import os
import sys
from collections import defaultdict

import torch
import torch.distributed as dist
import transformers
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from transformers import LlamaConfig, LlamaForCausalLM, ResNetConfig, ResNetForImageClassification, Trainer
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

RANKS = {"fsdp": 2, "fsdp1": 2, "ddp": 2}


def local(tensor):
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def storages(tensors):
    found = (local(tensor).untyped_storage() for tensor in tensors if tensor is not None and tensor.is_cuda)
    return {storage.data_ptr(): storage.nbytes() for storage in found}


def own_sums(model, optimizer):
    state = [
        value for entry in optimizer.state.values() for value in entry.values() if torch.is_tensor(value)
    ]
    by_module = defaultdict(list)
    for name, weight in model.named_parameters():
        owned = [weight, weight.grad, *filter(torch.is_tensor, optimizer.state.get(weight, {}).values())]
        by_module[name.rpartition(".")[0]] += storages(owned).values()
    for name, buffer in model.named_buffers():
        by_module[name.rpartition(".")[0]] += storages([buffer]).values()
    return {
        "weights": list(storages([*model.parameters(), *model.buffers()]).values()),
        "gradients": list(storages(weight.grad for weight in model.parameters()).values()),
        "optimizer_state": list(storages(state).values()),
        "by_module": by_module,
    }


def saved_bytes(model, forward):
    """What one forward saves for backward, besides the model's own tensors."""
    saved = {}

    def pack(tensor):
        own = isinstance(tensor, nn.Parameter) or isinstance(tensor._base, nn.Parameter)
        saved.update({} if own else storages([tensor]))
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        loss = forward()
    own = storages([*model.parameters(), *model.buffers()])
    loss.backward()
    return sum(size for address, size in saved.items() if address not in own)


def tracked_activations(model, forward):
    """With checkpointing most are recomputed, which only MemTracker follows."""
    from torch.distributed._tools.mem_tracker import MemTracker

    forward().backward()
    tracker = MemTracker()
    tracker.track_external(model)
    with tracker:
        forward().backward()
    (peak,) = [
        found for device, found in tracker.get_tracker_snapshot("peak").items() if device.type == "cuda"
    ]
    return next(size for kind, size in peak.items() if getattr(kind, "name", "") == "ACT")


def llama():
    sizes = {"hidden_size": 256, "intermediate_size": 704, "num_hidden_layers": 6, "num_attention_heads": 4}
    return LlamaForCausalLM(LlamaConfig(vocab_size=64, use_cache=False, **sizes))


def build(kind):
    if kind == "resnet":
        config = ResNetConfig(depths=[2, 2, 2, 2], hidden_sizes=[32, 64, 128, 256], layer_type="basic")
        return ResNetForImageClassification(config).cuda()
    model = llama().cuda()
    if kind == "lora":
        return get_peft_model(model, LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))
    if kind == "checkpointing":
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if kind == "compiled":
        model.model.layers[0].mlp.compile(backend="aot_eager")
    if kind == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    if kind == "fsdp1":
        return FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy([LlamaDecoderLayer]))
    if kind == "fsdp":
        for part in [*model.model.layers, model]:
            fully_shard(part)
    return model


def train(kind, is_small, only_counts):
    model = build(kind).train()
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if kind == "resnet":
        optimizer = torch.optim.SGD(weights, momentum=0.9)
        # One batch for all steps, as in a benchmark.
        batch = {"pixel_values": torch.randn(32, 3, 128, 128).cuda(), "labels": torch.zeros(32).long().cuda()}
    else:
        optimizer = torch.optim.AdamW(weights)

    def forward(is_small=is_small):
        if kind == "resnet":
            return model(**batch).loss
        tokens = torch.zeros((1, 4) if is_small else (8, 256), dtype=torch.long).cuda()
        with torch.autocast("cuda", torch.bfloat16, enabled=kind == "autocast"):
            return model(input_ids=tokens, labels=tokens).loss

    if only_counts:
        count = tracked_activations if kind == "checkpointing" else saved_bytes
        return {"activations": count(model, forward)}
    for step in range(3):
        optimizer.zero_grad(set_to_none=is_small)
        # Rounding alone could put the peak in the first step, which has no state yet.
        forward(is_small or step == 0).backward()
        optimizer.step()
    return own_sums(model, optimizer)


def train_with_trainer():
    """With two batches to a step, the second has the first one's gradients beside it."""
    model = llama().cuda().train()
    tokens = torch.zeros(8, 256, dtype=torch.long)
    sums = {}

    class Summing(transformers.TrainerCallback):
        def on_optimizer_step(self, *_, optimizer, **__):
            sums.update(own_sums(model, optimizer))

    arguments = transformers.TrainingArguments(
        "output", max_steps=3, gradient_accumulation_steps=2, save_strategy="no", report_to=[]
    )
    arguments._n_gpu = 1
    data = [{"input_ids": tokens[0], "labels": tokens[0]}] * 64
    Trainer(model, arguments, train_dataset=data, callbacks=[Summing]).train()
    return sums


def run(name, rank):
    kind, _, variant = name.partition("-")
    if kind in RANKS:
        torch.cuda.set_device(rank)
        dist.init_process_group("nccl", f"file://{os.getcwd()}/{name}", world_size=RANKS[kind], rank=rank)
    sums = train_with_trainer() if kind == "trainer" else train(kind, variant == "small", variant == "count")
    with open(f"{os.getpid()}.json", "w") as file:
        json.dump({"kind": name, "peak": torch.cuda.max_memory_allocated(), **sums}, file)
    if kind in RANKS:
        dist.destroy_process_group()


context = torch.multiprocessing.get_context("fork")
for name in sys.argv[1:]:
    ranks = [
        context.Process(target=run, args=(name, rank)) for rank in range(RANKS.get(name.split("-")[0], 1))
    ]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert all(process.exitcode == 0 for process in ranks), name
