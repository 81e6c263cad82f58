"""Streams the tokens of a Llama with random weights, on a loopback port that it prints. Without a GPU it is tiny.

One thread generates for all the requests that are waiting, as a batch.
"""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
import transformers

Tokens = queue.SimpleQueue[int | None]
BATCH, PROMPT = 4, 32
waiting: queue.SimpleQueue[tuple[int, Tokens]] = queue.SimpleQueue()


class Streamer(transformers.generation.streamers.BaseStreamer):
    def __init__(self, listeners: list[Tokens]) -> None:
        self.listeners = listeners

    def put(self, value: torch.Tensor) -> None:
        if value.dim() == 1:  # the prompts come first
            for listener, token in zip(self.listeners, value.tolist(), strict=False):
                listener.put(token)

    def end(self) -> None:
        for listener in self.listeners:
            listener.put(None)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request, tokens = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), Tokens()
        waiting.put((request["n_predict"], tokens))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for token in iter(tokens.get, None):
            self.send(f'data: {{"token":{token}}}\n\n')
        self.send(f'data: {{"usage":{{"prompt_tokens":{PROMPT},"completion_tokens":{request["n_predict"]}}}}}\n\n')
        self.send("")

    def send(self, chunk: str) -> None:
        self.wfile.write(f"{len(chunk):x}\r\n{chunk}\r\n".encode())

    def log_message(self, *_: object) -> None:
        pass


def gather_requests() -> list[tuple[int, Tokens]]:
    batch = [waiting.get()]
    try:
        while len(batch) < BATCH:
            batch.append(waiting.get(timeout=0.02))
    except queue.Empty:
        pass
    return batch


def main() -> None:
    device, width, layers = ("cuda", 2048, 12) if torch.cuda.is_available() else ("cpu", 128, 2)
    config = transformers.LlamaConfig(
        vocab_size=4096, hidden_size=width, intermediate_size=4 * width, num_hidden_layers=layers
    )
    with torch.device(device):
        model = transformers.LlamaForCausalLM(config).to(torch.bfloat16 if device == "cuda" else torch.float32).eval()
    prompts = torch.randint(3, 4096, (BATCH, PROMPT), device=device)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
    while True:
        counts, listeners = zip(*gather_requests(), strict=True)
        model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            min_new_tokens=max(counts),
            max_new_tokens=max(counts),
            do_sample=False,
            pad_token_id=0,
            streamer=Streamer(list(listeners)),
        )


main()
