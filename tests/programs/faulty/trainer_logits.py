"""Nearly all memory is float32 logits of [8, 512, 50257] and their copies in the loss."""

# kind: oom
# advice: smaller batch
# first_fix: batch
# outcome: out-of-memory
# request: 785.3 MiB
# memory: 2048
# status: 1

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from twin import ADVICE, FIXED

data = [{"input_ids": row, "labels": row} for row in torch.randint(0, 50000, (64, 512))]
arguments = TrainingArguments(
    "output",
    per_device_train_batch_size=ADVICE.get("size", 2 if FIXED else 8),
    max_steps=4,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
)
model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=128, n_head=4))
Trainer(model=model, args=arguments, train_dataset=data).train()  # site
