"""Serves a model's chat template and tokenizer under llama-server's routes, with its rules.

The arguments are the model's folder, its context size, and the address and port to listen on.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

# A tokenizer needs no PyTorch, and importing it would take most of this script's time.
sys.modules["torch"] = None

from transformers import AutoTokenizer

# llama.cpp uses this layout for a model that has no template.
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

folder, context, address, port = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
adds_start_token = tokenizer.encode("a")[0] == tokenizer.bos_token_id


def apply_template(request):
    for message in request["messages"]:
        for call in message.get("tool_calls") or []:
            if isinstance(call["function"].get("arguments"), str):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    prompt = tokenizer.apply_chat_template(
        request["messages"],
        tools=request.get("tools"),
        chat_template=None if tokenizer.chat_template else CHATML,
        add_generation_prompt=request.get("add_generation_prompt", True),
        tokenize=False,
        **{"enable_thinking": True, **request.get("chat_template_kwargs", {})},
    )
    # The engine adds the start token when it reads the prompt, so the text must not have it too.
    return {"prompt": prompt.removeprefix(tokenizer.bos_token) if adds_start_token else prompt}


def tokenize(request):
    add_special = request.get("add_special", False)
    return {"tokens": tokenizer.encode(request["content"], add_special_tokens=add_special)}


ROUTES = {
    "/health": lambda _: {},
    "/v1/models": lambda _: {"data": [{"meta": {"n_ctx_train": int(context)}}]},
    "/apply-template": apply_template,
    "/tokenize": tokenize,
}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, reply = 200, ROUTES[self.path](json.loads(body or "{}"))
        except Exception as error:  # A template raises for messages that it does not accept.
            status, reply = 400, {"error": {"message": f"{type(error).__name__}: {error}"}}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


TCPServer.allow_reuse_address = True
TCPServer((address, int(port)), Handler).serve_forever()
