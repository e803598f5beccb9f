"""After del model, trainer the weights stay until the cyclic collector runs."""

# kind: cycle
# advice: gc\.collect
# outcome: leak or waste
# turns: any
# fixed_reading: 17.2 MiB

import gc

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from twin import FIXED, reading

data = [{"input_ids": row, "labels": row} for row in torch.randint(0, 8000, (64, 64))]
for rate in [1e-3, 3e-4, 1e-4, 3e-5]:
    model = GPT2LMHeadModel(GPT2Config(n_layer=4, n_embd=384, n_head=6, vocab_size=8000))
    arguments = TrainingArguments(
        "output",
        learning_rate=rate,
        max_steps=5,
        save_strategy="no",
        report_to=[],
        bf16=True,
        disable_tqdm=True,
    )
    trainer = Trainer(model=model, train_dataset=data, args=arguments)  # site
    trainer.train()
    del model, trainer
    if FIXED:
        gc.collect()
    torch.cuda.empty_cache()
    reading()
