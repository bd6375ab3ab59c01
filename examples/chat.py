"""Chats with a language model that onnxruntime-genai's builder wrote. docs/language-models.md has the command."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import planish

LONGEST_REPLY = 256  # tokens


def generate(program: planish.Program, empty: np.ndarray, prompt: list[int], end: int) -> Iterator[int]:
    """The likeliest token, again and again, until that is `end`. Each tensor of the cache starts as `empty`."""
    past = {name: empty for name in program.inputs if name.startswith("past_key_values.")}
    tokens = list(prompt)
    unread = prompt
    for _ in range(LONGEST_REPLY):
        feeds = {"input_ids": [unread], "attention_mask": np.ones((1, len(tokens)), np.int64), **past}
        outputs = program.run(feeds, donate=past.keys())
        past = {name: outputs[name.replace("past_key_values", "present")] for name in past}
        token = int(outputs["logits"][0, -1].argmax())
        if token == end:
            return
        yield token
        tokens.append(token)
        unread = [token]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as the builder wrote it")
    folder = parser.parse_args().folder

    program = planish.compile(folder / "model.onnx")
    decoder = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
    empty = np.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    printer = TextStreamer(tokenizer)
    messages = []
    print("Type a message on one line. Ctrl-D ends the chat.", file=sys.stderr)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        reply = []
        for token in generate(program, empty, prompt, tokenizer.eos_token_id):
            printer.put(np.array([token]))
            reply.append(token)
        printer.end()
        messages.append({"role": "assistant", "content": tokenizer.decode(reply)})


if __name__ == "__main__":
    main()
