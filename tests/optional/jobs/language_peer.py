"""Tunes a language model with PEFT: `language_peer.py NAME TRAIN HELD_OUT EPOCHS BATCH RATE`.

It reports as `pullback train` does, on standard error, and prints its loss on the held-out rows.
"""

import json
import sys
from pathlib import Path

import peft
import torch
import transformers


def batches(path, tokenizer, size):
    rows = [json.loads(line)["text"] for line in Path(path).read_text().splitlines()]
    ids = [[*tokenizer(row).input_ids, tokenizer.eos_token_id] for row in rows]
    for first in range(0, len(ids), size):
        batch = tokenizer.pad({"input_ids": ids[first : first + size]}, return_tensors="pt")
        yield {**batch, "labels": batch.input_ids.masked_fill(batch.attention_mask == 0, -100)}


def main(name, train, held_out, epochs, size, rate):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = peft.get_peft_model(
        model, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
    )
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(trained, float(rate), fused=True)
    print("optimizer: adam", file=sys.stderr, flush=True)
    for epoch in range(int(epochs)):
        for batch in batches(train, tokenizer, int(size)):
            model(**batch, use_cache=False).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        print(f"epoch {epoch + 1}/{epochs}", file=sys.stderr, flush=True)
    with torch.no_grad():
        parts = [
            (model(**batch).loss.item(), int((batch["labels"][:, 1:] >= 0).sum()))
            for batch in batches(held_out, tokenizer, int(size))
        ]
    loss = sum(mean * count for mean, count in parts) / sum(count for _, count in parts)
    print(json.dumps({"loss": loss, "parameter_count": sum(w.numel() for w in trained)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
