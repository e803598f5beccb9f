"""Embeds a corpus for a retrieval benchmark."""

# kind: retained-graph
# outcome: out-of-memory
# advice: no_grad
# fixed_reading: 60.0 MiB
# memory: 512
# status: 1
# source: https://github.com/embeddings-benchmark/mteb/pull/1378

import torch
from transformers import BertConfig, BertLayer, BertModel
from twin import FIXED, reading_before


class Embedder:
    def __init__(self):
        config = BertConfig(
            vocab_size=4000,
            hidden_size=256,
            intermediate_size=1024,
            num_hidden_layers=10,
            num_attention_heads=4,
        )
        with torch.device("cuda"):
            self.model = BertModel(config).eval()
        reading_before(self.model, BertLayer)

    def encode(self, documents, batch_size=32):
        vectors = []
        for batch in documents.split(batch_size):
            with torch.set_grad_enabled(not FIXED):
                vectors.append(self.model(batch.cuda()).pooler_output.detach().cpu())  # site
        return torch.cat(vectors)


print(Embedder().encode(torch.randint(4000, (128, 256))).shape)
