"""Training jobs of many kinds, each with the changes that gpuleak can advise.

Usage: training.py JOB [VARIANT...]

A variant is a JSON object of changes, as `gpuleak what-if` lists them, with `allocator` and `memory_bytes`.
With none, the job runs in this process. Otherwise each runs in a fork, and prints PyTorch's own peaks.
"""

import json
import os
import re
import sys
import warnings

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

STEPS = 4
VOCABULARY = 16000


class Job:
    batch = 16
    autocast = False
    is_parallel = False
    micro_batches = 1
    steps = 0

    def optimizer(self, weights, **options):
        return torch.optim.AdamW(weights, **options)

    def loss(self, model, step, dtype):
        inputs = torch.randn(self.batch, *self.shape(step), dtype=dtype, device="cuda")
        return model(inputs).square().mean()

    def after_step(self, model, dtype, changes):
        pass


class Residual(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.body = nn.Sequential(*layers)

    def forward(self, x):
        return x + self.body(x)


class Mlp(Job):
    batch = 256

    def model(self):
        return nn.Sequential(
            *[Residual(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)) for _ in range(6)]
        )

    def shape(self, _):
        return [1024]


class Parallel(Mlp):
    is_parallel = True


class Accumulating(Mlp):
    batch = 1024
    micro_batches = 4


class Validated(Mlp):
    """Its validation lacks no_grad."""

    def optimizer(self, weights, **options):
        return torch.optim.SGD(weights, lr=0.1, momentum=0.9)

    def after_step(self, model, dtype, changes):
        with torch.set_grad_enabled("no-grad" not in changes):
            model(torch.randn(self.batch * 24, 1024, dtype=dtype, device="cuda")).mean().item()


class ResNet(Job):
    batch = 32

    def model(self):
        def convolve(inputs, outputs, stride=1):
            return [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]

        layers = convolve(3, 64)
        for width in (64, 128, 256):
            layers += [Residual(*convolve(width, width), *convolve(width, width)) for _ in range(2)]
            layers += convolve(width, width * 2, 2)
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10))

    def optimizer(self, weights, **options):
        return torch.optim.SGD(weights, lr=0.1, momentum=0.9)

    def shape(self, _):
        return [3, 64, 64]


class UNetModel(nn.Module):
    def __init__(self):
        super().__init__()

        def stage(inputs, outputs):
            first = [nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()]
            return nn.Sequential(*first, nn.Conv2d(outputs, outputs, 3, padding=1))

        self.down = nn.ModuleList(stage(*widths) for widths in [(3, 32), (32, 64), (64, 128)])
        self.up = nn.ModuleList(stage(*widths) for widths in [(256, 64), (128, 32), (64, 8)])

    def forward(self, x):
        skipped = []
        for stage in self.down:
            skipped.append(stage(x))
            x = F.avg_pool2d(skipped[-1], 2)
        for stage in self.up:
            x = stage(torch.cat([F.interpolate(x, scale_factor=2), skipped.pop()], 1))
        return x


class UNet(Job):
    batch = 12

    def model(self):
        # gpusim's cuDNN lacks bfloat16, and both dtypes are to convolve in the same way.
        torch.backends.cudnn.enabled = False
        return UNetModel()

    def shape(self, _):
        return [3, 128, 128]


class VaryingEncoder(Job):
    """Each batch has another length, under autocast."""

    autocast = True

    def model(self):
        return nn.TransformerEncoder(nn.TransformerEncoderLayer(384, 6, 1536, batch_first=True), 6)

    def shape(self, step):
        return [[210, 333, 401, 287][step], 384]


class LanguageModel(Job):
    """The model has the output layer as `lm_head`, and the rest as `base_model`."""

    batch = 6
    length = 384

    def loss(self, model, step, dtype, chunks=None):
        tokens = torch.randint(VOCABULARY, (self.batch, self.length), device="cuda")
        if chunks is None:
            return model(input_ids=tokens, labels=tokens).loss

        def part(hidden, labels):
            return F.cross_entropy(model.lm_head(hidden).float(), labels)

        hidden = model.base_model(input_ids=tokens)[0].flatten(0, 1)
        pairs = zip(hidden.chunk(chunks), tokens.flatten().chunk(chunks), strict=True)
        return sum(checkpoint(part, *pair, use_reentrant=False) for pair in pairs)


class Gpt2(LanguageModel):
    def model(self):
        sizes = {"n_layer": 4, "n_embd": 256, "n_head": 4, "vocab_size": VOCABULARY, "use_cache": False}
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))


class Llama(LanguageModel):
    def model(self):
        sizes = {"num_hidden_layers": 8, "hidden_size": 512, "intermediate_size": 1408}
        config = transformers.LlamaConfig(
            **sizes, num_attention_heads=8, vocab_size=VOCABULARY, use_cache=False
        )
        return transformers.LlamaForCausalLM(config)


class Lora(Llama):
    def model(self):
        return peft.inject_adapter_in_model(
            peft.LoraConfig(target_modules=["q_proj", "v_proj"]), super().model()
        )


class Bert(Job):
    def model(self):
        sizes = {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}
        return transformers.BertForSequenceClassification(transformers.BertConfig(**sizes))

    def loss(self, model, step, dtype):
        tokens = torch.randint(VOCABULARY, (self.batch, 256), device="cuda")
        return F.cross_entropy(model(input_ids=tokens).logits, tokens[:, 0])


class Vit(Job):
    batch = 24

    def model(self):
        sizes = {"num_hidden_layers": 6, "hidden_size": 384, "intermediate_size": 1536}
        return transformers.ViTForImageClassification(transformers.ViTConfig(**sizes, num_labels=100))

    def loss(self, model, step, dtype):
        images = torch.randn(self.batch, 3, 224, 224, dtype=dtype, device="cuda")
        return model(images).logits.logsumexp(-1).mean()


class Recommender(Job):
    """Nearly all of it is one table, and it empties the cache after each step."""

    batch = 4096

    def model(self):
        return nn.Sequential(
            nn.Embedding(400_000, 64), nn.Flatten(), nn.Linear(64 * 8, 256), nn.Linear(256, 1)
        )

    def loss(self, model, step, dtype):
        return model(torch.randint(400_000, (self.batch, 8), device="cuda")).mean()

    def after_step(self, model, dtype, changes):
        torch.cuda.empty_cache()


JOBS = [
    Mlp,
    Parallel,
    Accumulating,
    Validated,
    ResNet,
    UNet,
    VaryingEncoder,
    Gpt2,
    Llama,
    Lora,
    Bert,
    Vit,
    Recommender,
]


def checkpoint_each(model, change):
    pattern = "|".join(map(re.escape, change["modules"])).replace(r"\*", r"\d+")
    for name, module in model.named_modules():
        if re.fullmatch(pattern, name) and type(module).__name__ == change["class"]:

            def forward(*args, original=module.forward, **kwargs):
                return checkpoint(original, *args, use_reentrant=False, **kwargs)

            module.forward = forward


def in_parallel(model):
    """As the first of two ranks, with a process group that sends nothing."""
    from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    options = {"init_sync": False, "broadcast_buffers": False, "find_unused_parameters": True}
    model = nn.parallel.DistributedDataParallel(model, **options)
    model.register_comm_hook(None, noop_hook)
    return model


def make_optimizer(job, weights, changes):
    if "8-bit-optimizer" in changes:
        import eight_bit

        return eight_bit.AdamW8bit(weights)
    options = {"fused": True} if "fused-optimizer" in changes else {}
    if "sharded-optimizer" in changes:
        from torch.distributed.optim import ZeroRedundancyOptimizer

        plain = job.optimizer(weights)
        momentum = {"lr": 0.1, "momentum": 0.9} if isinstance(plain, torch.optim.SGD) else {}
        return ZeroRedundancyOptimizer(weights, type(plain), **options, **momentum)
    return job.optimizer(weights, **options)


def train(job, variant):
    changes = {change["kind"]: change for change in variant.get("changes", [])}
    if batch := changes.get("batch"):
        job.batch = int(job.batch * batch["ratio"] + 1e-6)
    dtype = torch.bfloat16 if "bfloat16" in changes else torch.float32
    model = job.model().to("cuda", dtype).train()
    if "checkpointing" in changes:
        checkpoint_each(model, changes["checkpointing"])
    if job.is_parallel or "sharded-optimizer" in changes:
        model = in_parallel(model)
    optimizer = make_optimizer(
        job, [weight for weight in model.parameters() if weight.requires_grad], changes
    )
    chunks = [changes["chunked-loss"]["chunks"]] if "chunked-loss" in changes else []
    for step in range(STEPS):
        for _ in range(job.micro_batches):
            with torch.autocast("cuda", torch.bfloat16, enabled=job.autocast):
                loss = job.loss(model, step, dtype, *chunks)
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        job.steps += 1
        job.after_step(model, dtype, changes)


def train_in_fork(job, variant):
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
        return
    settings = [change["allocator"] for change in variant.get("changes", []) if change["kind"] == "setting"]
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = variant.get("allocator", ",".join(settings))
    os.environ["GPUSIM_MEMORY_BYTES"] = str(variant.get("memory_bytes", 40 << 30))
    try:
        train(job, variant)
        fits = True
    except torch.OutOfMemoryError:
        fits = False
    peaks = {"live": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}
    print(json.dumps({"fits": fits, "steps": job.steps, **peaks}), flush=True)
    os._exit(0)


warnings.simplefilter("ignore")
(chosen,) = [kind() for kind in JOBS if kind.__name__ == sys.argv[1]]
if isinstance(chosen, LanguageModel | Bert | Vit):
    import peft
    import transformers
variants = [json.loads(text) for text in sys.argv[2:]]
if not variants:
    train(chosen, {})
else:
    # Imported once, and not in each fork.
    import torch._dynamo

    for variant in variants:
        train_in_fork(chosen, variant)
