"""Stands in for `sglang serve` 1.0.1: its flags, routes, replies and log, as read in its source.

It counts tokens with the model's real tokenizer, and generates nothing. It appends its environment
and each request's body to the file that STAND_IN_RECORD names.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tokenizers import Tokenizer

parser = argparse.ArgumentParser(prog="sglang serve")
for flag in ["model-path", "served-model-name", "host", "speculative-draft-model-path"]:
    parser.add_argument(f"--{flag}")
for flag in ["port", "max-running-requests", "context-length", "random-seed", "max-total-tokens",
             "speculative-num-draft-tokens", "speculative-num-steps", "speculative-eagle-topk"]:
    parser.add_argument(f"--{flag}", type=int)
for flag in ["disable-radix-cache", "enable-cache-report", "enable-metrics", "is-embedding",
             "disable-decode-cuda-graph", "disable-prefill-cuda-graph"]:
    parser.add_argument(f"--{flag}", action="store_true")
parser.add_argument("--sampling-defaults", choices=["openai", "model"], default="model")
parser.add_argument("--speculative-algorithm", choices=["NGRAM", "STANDALONE"])
parser.add_argument("--mem-fraction-static", type=float, default=0.88)
parser.add_argument("--stream-interval", type=int, default=1)
args = parser.parse_args(sys.argv[2:])


def record(entry):
    with open(os.environ["STAND_IN_RECORD"], "a") as file:
        print(json.dumps(entry), file=file)


if args.mem_fraction_static < 0.1:
    sys.exit(
        "[2026-01-01 00:00:00] Scheduler hit an exception: Traceback (most recent call last):\n"
        "    raise ValueError(\n"
        "ValueError: Loaded weights leave no GPU memory for the KV cache\n"
        "[2026-01-01 00:00:00] Received sigquit from a child process."
    )
if args.speculative_algorithm == "STANDALONE":
    os.stat(f"{args.speculative_draft_model_path}/config.json")

tokenizer = Tokenizer.from_file(f"{args.model_path}/tokenizer.json")
scheduler = subprocess.Popen(["sleep", "600"])
os.makedirs(os.environ["SGLANG_CACHE_DIR"], exist_ok=True)
open(f"{os.environ['SGLANG_CACHE_DIR']}/kernel", "w").close()
record({"environment": dict(os.environ), "args": vars(args), "scheduler": scheduler.pid})

READY_AT = time.monotonic() + 0.2
INFO = vars(args) | {
    "version": "1.0.1",
    "device": "cpu",
    "max_total_num_tokens": args.max_total_tokens,
    "internal_states": [{"memory_usage": {"weight": 0.25, "kvcache": 0.5}}],
}
METRICS = 'sglang:num_running_reqs{tp_rank="0"} 1.0\nsglang:token_usage{tp_rank="0"} 0.5\n'


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, text=""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        if self.path == "/ready":
            self.reply(200 if time.monotonic() > READY_AT else 503)
        elif self.path == "/server_info":
            self.reply(200, json.dumps(INFO))
        elif self.path == "/metrics" and args.enable_metrics:
            self.reply(200, METRICS)
        else:
            self.reply(404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        record({"body": body})
        if time.monotonic() < READY_AT or args.is_embedding == (self.path == "/v1/completions"):
            self.reply(400, json.dumps({"object": "error", "message": "it cannot do that now"}))
        elif self.path == "/v1/embeddings":
            usage = {"prompt_tokens": sum(len(tokenizer.encode(text)) for text in body["input"])}
            self.reply(200, json.dumps({"data": [{} for _ in body["input"]], "usage": usage}))
        elif self.path == "/v1/rerank":
            ranks = [{"score": 0.5, "index": index} for index in range(len(body["documents"]))]
            self.reply(200, json.dumps(ranks))
        else:
            self.complete(body)

    def complete(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        usage = {"prompt_tokens": len(tokenizer.encode(body["prompt"]))}
        for count in range(1, body["max_tokens"] + 1):
            time.sleep(0.05)
            usage["completion_tokens"] = count
            reason = "length" if count == body["max_tokens"] else None
            self.send({"choices": [{"text": " a", "finish_reason": reason}], "usage": usage, "sglext": None})
        if args.speculative_algorithm and body.get("return_spec_tokens_details"):
            drafts = {"spec_num_proposed_drafts": 8, "spec_num_correct_drafts": 2}
            self.send({"choices": [], "usage": None, "sglext": {"spec_tokens_details": drafts}})
        if args.enable_cache_report:
            usage["prompt_tokens_details"] = {"cached_tokens": 0}
        self.send({"choices": [], "usage": usage})
        self.wfile.write(b"data: [DONE]\n\n")

    def send(self, chunk):
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


ThreadingHTTPServer((args.host, args.port), Handler).serve_forever()
