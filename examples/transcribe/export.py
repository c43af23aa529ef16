"""Writes a Whisper model as an encoder and a decoder in ONNX, with its tokenizer and its settings.

The encoder gives the keys and values of every cross-attention, so that they are computed once for a
recording. One decoder takes both the prompt and each next token.
"""

import argparse
import json
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import gelu, linear, scaled_dot_product_attention
from transformers import WhisperForConditionalGeneration, WhisperTokenizerFast


def split_heads(rows: Tensor, heads: int) -> Tensor:
    """From [1, rows, heads * depth] to [1, heads, rows, depth]."""
    return rows.reshape(1, -1, heads, int(rows.shape[2]) // heads).transpose(1, 2)


def attend(attention: Module, rows: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    queries = split_heads(attention.q_proj(rows), attention.num_heads)
    heads = scaled_dot_product_attention(queries, keys, values, mask, scale=attention.scaling)
    return attention.out_proj(heads.transpose(1, 2).reshape(1, -1, attention.embed_dim))


class Encoder(Module):  # type: ignore[misc]
    def __init__(self, whisper: WhisperForConditionalGeneration) -> None:
        super().__init__()
        self.encoder = whisper.model.encoder
        self.attentions = torch.nn.ModuleList(layer.encoder_attn for layer in whisper.model.decoder.layers)

    def forward(self, spectrogram: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and the values, each as [layers, heads, positions, depth]."""
        audio = self.encoder(spectrogram).last_hidden_state
        keys = [split_heads(each.k_proj(audio), each.num_heads) for each in self.attentions]
        values = [split_heads(each.v_proj(audio), each.num_heads) for each in self.attentions]
        return torch.cat(keys), torch.cat(values)


class Decoder(Module):  # type: ignore[misc]
    def __init__(self, whisper: WhisperForConditionalGeneration) -> None:
        super().__init__()
        self.decoder = whisper.model.decoder

    def forward(self, ids: Tensor, audio_keys: Tensor, audio_values: Tensor, *past: Tensor) -> list[Tensor]:
        """The scores of the next token, and then `past` with the keys and values of `ids` added."""
        past_len = past[0].shape[2]
        total_len = past_len + ids.shape[1]
        positions = torch.arange(past_len, total_len)
        is_visible = torch.arange(total_len) <= positions[:, None]
        rows = self.decoder.embed_tokens(ids) + self.decoder.embed_positions.weight[positions]

        present = []
        for index, layer in enumerate(self.decoder.layers):
            attention = layer.self_attn
            normal = layer.self_attn_layer_norm(rows)
            new_keys = split_heads(attention.k_proj(normal), attention.num_heads)
            new_values = split_heads(attention.v_proj(normal), attention.num_heads)
            keys = torch.cat([past[2 * index], new_keys], dim=2)
            values = torch.cat([past[2 * index + 1], new_values], dim=2)
            present += [keys, values]
            rows = rows + attend(attention, normal, keys, values, is_visible)

            normal = layer.encoder_attn_layer_norm(rows)
            keys = audio_keys[index : index + 1]
            values = audio_values[index : index + 1]
            rows = rows + attend(layer.encoder_attn, normal, keys, values, None)

            rows = rows + layer.fc2(gelu(layer.fc1(layer.final_layer_norm(rows))))

        last = self.decoder.layer_norm(rows[:, -1])
        embeddings = self.decoder.embed_tokens.weight
        # Without a bias, the exporter would store the embeddings a second time, transposed.
        return [linear(last, embeddings, torch.zeros(self.decoder.embed_tokens.num_embeddings)), *present]


def export(whisper: WhisperForConditionalGeneration, tokenizer: WhisperTokenizerFast, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    config = whisper.config
    audio_names = ["audio_keys", "audio_values"]

    encoder = Encoder(whisper).eval()
    spectrogram = torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions)
    torch.onnx.export(
        encoder,
        (spectrogram,),
        folder / "encoder.onnx",
        input_names=["spectrogram"],
        output_names=audio_names,
        opset_version=17,
        dynamo=False,
    )

    caches = [f"{layer}.{kind}" for layer in range(config.decoder_layers) for kind in ("keys", "values")]
    past_names = [f"past.{cache}" for cache in caches]
    heads = config.decoder_attention_heads
    past = [torch.zeros(1, heads, 3, config.d_model // heads) for _ in caches]
    torch.onnx.export(
        Decoder(whisper).eval(),
        (torch.zeros(1, 2, dtype=torch.int64), *encoder(spectrogram), *past),
        folder / "decoder.onnx",
        input_names=["ids", *audio_names, *past_names],
        output_names=["scores", *(f"present.{cache}" for cache in caches)],
        dynamic_axes={"ids": {1: "tokens"}} | {name: {2: "past"} for name in past_names},
        opset_version=17,
        dynamo=False,
    )

    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    generation = whisper.generation_config
    settings = {
        "start": generation.decoder_start_token_id,
        "end": generation.eos_token_id,
        "transcribe": generation.task_to_id["transcribe"],
        "no_timestamps": generation.no_timestamps_token_id,
        "languages": {token.strip("<|>"): number for token, number in generation.lang_to_id.items()},
        "suppressed": generation.suppress_tokens,
        "suppressed_at_first": generation.begin_suppress_tokens,
    }
    (folder / "settings.json").write_text(json.dumps(settings) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="openai/whisper-tiny", help="on Hugging Face, or a folder")
    name = parser.parse_args().name
    whisper = WhisperForConditionalGeneration.from_pretrained(name)
    if not getattr(whisper.generation_config, "is_multilingual", False):
        parser.error(f"{name} is not multilingual, so it takes another prompt")
    with torch.no_grad():
        export(whisper, WhisperTokenizerFast.from_pretrained(name), Path(__file__).parent / "model")


if __name__ == "__main__":
    main()
