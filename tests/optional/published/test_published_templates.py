"""A published chat template, against `transformers` itself."""

import pytest
import transformers
from chat_templates import CONVERSATIONS, rendered
from optimum_exports import exported


@pytest.mark.parametrize("name", [name for name in CONVERSATIONS if name != "parts"])
def test_smollm2(name):
    folder = exported("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    variables = CONVERSATIONS[name]
    expected = tokenizer.apply_chat_template(
        variables["messages"],
        add_generation_prompt=variables["add_generation_prompt"],
        tokenize=False,
    )
    assert rendered(tokenizer.chat_template, variables) == expected
