"""Healthy training whose graph stays for longer than one forward.

Usage: unusual_steps.py JOB

BATCH_RATIO scales the batch.
"""

import os
import sys

import torch
import torch.nn.functional as F
from torch import nn

BATCH = int(128 * float(os.environ.get("BATCH_RATIO", "1")) + 1e-6)
STEPS = 4
VOCABULARY = 6000


def convolutions(count):
    layers = []
    for index in range(count):
        layers += [nn.Conv2d(32 if index else 3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(32, 3, 1)).cuda()


def images():
    return torch.randn(BATCH, 3, 32, 32).cuda()


def gan():
    generator, critic = convolutions(6), convolutions(5)
    for_generator, for_critic = (torch.optim.Adam(model.parameters()) for model in (generator, critic))
    for _ in range(STEPS):
        critic.zero_grad()
        critic(images()).mean().backward()
        fake = generator(images())
        loss = critic(fake.detach()).mean()
        loss.backward()
        for_critic.step()
        generator.zero_grad()
        critic(fake).mean().backward()
        for_generator.step()


def distillation():
    student, teacher = convolutions(4), convolutions(8).eval()
    optimizer = torch.optim.Adam(student.parameters())
    for _ in range(STEPS):
        batch = images()
        guess = student(batch)
        with torch.no_grad():
            target = teacher(batch.repeat(2, 1, 1, 1))[:BATCH]
        F.mse_loss(guess, target).backward()
        optimizer.step()


def two_views():
    model = convolutions(6)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(STEPS):
        one = model(images())
        other = model(images())
        F.mse_loss(one, other).backward()
        optimizer.step()


def decoder():
    cell, head = nn.GRUCell(1024, 1024).cuda(), nn.Linear(1024, VOCABULARY).cuda()
    optimizer = torch.optim.Adam([*cell.parameters(), *head.parameters()])

    def train(length):
        hidden, outputs = torch.zeros(BATCH, 1024).cuda(), []
        for _ in range(length):
            hidden = cell(hidden, hidden)
            outputs.append(head(hidden))
        labels = torch.zeros(length * BATCH, dtype=torch.long).cuda()
        F.cross_entropy(torch.cat(outputs), labels).backward()
        optimizer.step()

    for length in (24, 40, 30, 36):
        train(length)


def truncated():
    lstm, head = nn.LSTM(512, 512, 2).cuda(), nn.Linear(512, VOCABULARY).cuda()
    optimizer = torch.optim.Adam([*lstm.parameters(), *head.parameters()])
    sequence = torch.randn(STEPS * 40, BATCH, 512).cuda()
    state = [torch.zeros(2, BATCH, 512).cuda() for _ in range(2)]
    for part in sequence.split(40):
        output, state = lstm(part, [tensor.detach() for tensor in state])
        labels = torch.zeros(40 * BATCH, dtype=torch.long).cuda()
        F.cross_entropy(head(output).flatten(0, 1), labels).backward()
        optimizer.step()


globals()[sys.argv[1]]()
