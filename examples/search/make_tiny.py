"""Writes a BERT with a few thousand random weights to `tiny/`, for the tests.

It has MiniLM's ports, and comes with the embeddings that transformers gives for some texts.
"""

import json
from pathlib import Path

import torch
from tokenizers import BertWordPieceTokenizer
from transformers import BertConfig, BertModel

FOLDER = Path(__file__).parent / "tiny"
MAX_TOKENS = 256
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PIECES = ["the", "a", "cat", "dog", "sleep", "bark", "rain", "fall", "in", "cafe", "##s", "##ing", "."]
TEXTS = [
    "The cat sleeps in the café.",
    "Dogs bark.",
    "rain",
    "A dog barking in the falling rain.",
    "zebra",
    "the cat sleeps. " * 60,
]


class Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, bert: BertModel) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        return self.bert(input_ids=ids, attention_mask=mask, token_type_ids=types).last_hidden_state


def main() -> None:
    torch.manual_seed(0)
    (FOLDER / "onnx").mkdir(parents=True, exist_ok=True)
    tokenizer = BertWordPieceTokenizer({piece: number for number, piece in enumerate(SPECIAL + PIECES)})
    # MiniLM's file has settings like these, which the program has to override.
    tokenizer.enable_padding(length=128)
    tokenizer.enable_truncation(128)
    tokenizer.save(str(FOLDER / "tokenizer.json"), pretty=False)
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)

    config = BertConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=MAX_TOKENS,
        initializer_range=0.3,
        attn_implementation="eager",
    )
    encoder = Encoder(BertModel(config, add_pooling_layer=False)).eval()
    inputs = ["input_ids", "attention_mask", "token_type_ids"]
    torch.onnx.export(
        encoder,
        tuple(torch.ones(2, 3, dtype=torch.int64) for _ in inputs),
        FOLDER / "onnx/model.onnx",
        input_names=inputs,
        output_names=["last_hidden_state"],
        dynamic_axes={name: {0: "batch_size", 1: "sequence_length"} for name in inputs},
        opset_version=17,
        dynamo=False,
    )

    recorded = []
    for text in TEXTS:
        ids = torch.tensor([tokenizer.encode(text).ids])
        mean = encoder(ids, torch.ones_like(ids), torch.zeros_like(ids))[0].mean(dim=0)
        recorded.append([text, [round(element, 7) for element in (mean / mean.norm()).tolist()]])
    (FOLDER / "embeddings.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    main()
