"""Four PyTorch workloads, from launch-bound to GPU-bound. Each returns a function that runs one step."""

from collections.abc import Callable

import torch

Step = Callable[[], float]
VOCABULARY = 32000


def llama(layers: int = 12) -> torch.nn.Module:
    """A 2048-wide Llama with random weights."""
    from transformers import LlamaConfig, LlamaForCausalLM  # slow, and two workloads do without

    torch.manual_seed(1)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=layers,
        num_attention_heads=16,
    )
    with torch.device("cuda"):
        return LlamaForCausalLM(config).to(torch.bfloat16)


def tiny() -> Step:
    """5,000 launches that add to 16 floats."""
    x = torch.zeros(16, device="cuda")

    def tiny_step() -> float:
        for _ in range(5000):
            x.add_(1.0)
        return x[0].item()

    return tiny_step


def decode() -> Step:
    """One token through the model, eagerly."""
    model = llama().eval()
    token = torch.randint(VOCABULARY, (1, 1), device="cuda")

    @torch.no_grad()
    def decode_step() -> float:
        return model(token, use_cache=False).logits[0, -1, 0].item()

    return decode_step


def train() -> Step:
    """A step of AdamW on 8 x 1,024 tokens. It returns the loss."""
    model = llama().train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    tokens = torch.randint(VOCABULARY, (8, 1024), device="cuda")

    def train_step() -> float:
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return train_step


def graph() -> Step:
    """A hundred replays of a graph of 500 tiny kernels."""
    x = torch.zeros(16, device="cuda")
    x.add_(1.0)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        for _ in range(500):
            x.add_(1.0)

    def graph_step() -> float:
        for _ in range(100):
            captured.replay()
        return x[0].item()

    return graph_step


WORKLOADS: dict[str, Callable[[], Step]] = {"tiny": tiny, "decode": decode, "train": train, "graph": graph}
