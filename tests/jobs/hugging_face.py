"""A tiny GPT-2 with random weights: train, generate, or generate and keep the scores."""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

config = GPT2Config(vocab_size=4096, n_positions=64, n_embd=128, n_layer=2, n_head=2, eos_token_id=None)
model = GPT2LMHeadModel(config)
kept = []


class KeepsWeights(TrainerCallback):
    def on_step_end(self, args, state, control, model, **_):
        kept.append(model.lm_head.weight.detach().clone())


def train():
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(4096, (160, 64))]
    arguments = TrainingArguments(
        "out", num_train_epochs=2, eval_strategy="epoch", save_strategy="no", report_to=[], disable_tqdm=True
    )
    callbacks = [KeepsWeights()] if "keep" in sys.argv else []
    Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:64], callbacks=callbacks).train()


def generate():
    model.cuda().eval()
    for _ in range(int(sys.argv[2])):
        prompt = torch.randint(4096, (8, 8), device="cuda")
        options = {"max_new_tokens": 16, "output_scores": True, "return_dict_in_generate": True}
        output = model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
        if "keep" in sys.argv:
            kept.append(output)
        print(torch.cuda.memory_allocated())


train() if sys.argv[1] == "train" else generate()
