"""Downloads a sentence encoder, and writes libencoder.a and encoder.h. Prints each sentence's tokens for `main.c`."""

import sys

import hlolift
import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 32


class Encoder(torch.nn.Module):  # type: ignore[misc]
    """From tokens, padded with zeros, to their mean embedding at a length of 1."""

    def __init__(self) -> None:
        super().__init__()
        self.network = AutoModel.from_pretrained(MODEL)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = tokens != 0
        states = self.network(tokens[None], attention_mask=mask[None]).last_hidden_state[0]
        return torch.nn.functional.normalize((states * mask[:, None]).sum(0), dim=0)


def main() -> None:
    example = torch.ones(TOKENS, dtype=torch.int64)
    hlolift.compile(Encoder().eval(), example, name="encoder").save("libencoder.a", header="encoder.h")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    for sentence in sys.argv[1:]:
        print(*tokenizer(sentence, padding="max_length", truncation=True, max_length=TOKENS).input_ids)


if __name__ == "__main__":
    main()
