"""Trains a Whisper of a few thousand weights to name tones, and writes it to `tiny/` for the tests.

Its window is one second, which holds up to four tones. It names them in English or in German, and
takes a melody that starts with the highest tone for German.
"""

import json
import tempfile
import wave
from pathlib import Path

import numpy as np
import torch
from export import export
from numpy.typing import NDArray
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
    WhisperTokenizerFast,
)

FOLDER = Path(__file__).parent / "tiny"
SAMPLE_RATE = 16_000
TONE_LEN = SAMPLE_RATE // 4
HERTZ = [300, 700, 1500, 3100]
WORDS = {"en": [" two", " three", " four", " five"], "de": [" zwei", " drei", " vier", " fünf"]}
END = "<|endoftext|>"
START = "<|startoftranscript|>"
TASK = ["<|transcribe|>", "<|notimestamps|>"]
LANGUAGES = ["<|en|>", "<|de|>"]
IGNORED = -100

extractor = WhisperFeatureExtractor(chunk_length=1)
random = np.random.default_rng(0)


def play(melody: list[int]) -> NDArray[np.float32]:
    """Each tone swells and fades, over a little noise."""
    seconds = np.arange(TONE_LEN) / SAMPLE_RATE
    envelope = random.uniform(0.1, 0.9) * np.hanning(TONE_LEN)
    samples = np.concatenate([envelope * np.sin(2 * np.pi * HERTZ[tone] * seconds) for tone in melody])
    noise = random.normal(scale=10 ** random.uniform(-6, -2.5), size=len(samples))
    return np.asarray(samples + noise, np.float32)


def spectrograms(recordings: list[NDArray[np.float32]]) -> torch.Tensor:
    return extractor(recordings, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features


def make_tokenizer() -> WhisperTokenizerFast:
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(WORDS["en"] + WORDS["de"], min_frequency=1, show_progress=False)
    pieces.add_special_tokens([END, START, *LANGUAGES, *TASK])
    with tempfile.TemporaryDirectory() as folder:
        pieces.save(f"{folder}/tokenizer.json")
        return WhisperTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")


def make_whisper(tokenizer: WhisperTokenizerFast) -> WhisperForConditionalGeneration:
    number = tokenizer.convert_tokens_to_ids
    config = WhisperConfig(
        vocab_size=len(tokenizer),
        d_model=16,
        encoder_layers=1,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        max_source_positions=extractor.nb_max_frames // 2,
        init_std=0.1,
        pad_token_id=None,
        bos_token_id=number(END),
        eos_token_id=number(END),
        decoder_start_token_id=number(START),
    )
    whisper = WhisperForConditionalGeneration(config)
    whisper.generation_config.update(
        suppress_tokens=number([START, *TASK]), begin_suppress_tokens=[number(END)]
    )
    whisper.generation_config.lang_to_id = {token: number(token) for token in LANGUAGES}
    whisper.generation_config.task_to_id = {"transcribe": number(TASK[0])}
    whisper.generation_config.no_timestamps_token_id = number(TASK[1])
    return whisper


def example(tokenizer: WhisperTokenizerFast) -> tuple[NDArray[np.float32], list[int], list[int]]:
    """A recording, the decoder's tokens, and the token that should follow each."""
    number = tokenizer.convert_tokens_to_ids
    melody = random.integers(len(HERTZ), size=random.integers(1, 5)).tolist()
    language = str(random.choice(list(WORDS)))
    text = "".join(WORDS[language][tone] for tone in melody)
    words = tokenizer.encode(text, add_special_tokens=False)
    detected = LANGUAGES[melody[0] == len(HERTZ) - 1]
    padding = 4 - len(melody)
    ids = number([START, f"<|{language}|>", *TASK]) + words + [number(END)] * padding
    labels = [number(detected), IGNORED, IGNORED, *words, number(END)] + [IGNORED] * padding
    return play(melody), ids, labels


def train(whisper: WhisperForConditionalGeneration, tokenizer: WhisperTokenizerFast) -> None:
    steps = 1200
    recordings, all_ids, all_labels = zip(*(example(tokenizer) for _ in range(2048)), strict=True)
    features = spectrograms(list(recordings))
    ids = torch.tensor(all_ids)
    labels = torch.tensor(all_labels)
    optimizer = torch.optim.AdamW(whisper.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(ids), (32,))
        loss = whisper(features[batch], decoder_input_ids=ids[batch], labels=labels[batch]).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(whisper.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    print(f"the last loss is {loss.item():.4f}")


def record(whisper: WhisperForConditionalGeneration, tokenizer: WhisperTokenizerFast) -> None:
    """A recording, with the spectrogram and the decoder's scores that transformers gives for it."""
    # It starts in the middle of a tone, so that the padding of the first frames matters.
    integers = np.round(play([1, 3, 0, 2])[TONE_LEN // 4 :] * 2**15).astype("<i2")
    with wave.open(str(FOLDER / "melody.wav"), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(integers.tobytes())
    features = spectrograms([np.asarray(integers / 2**15, np.float32)])
    features.numpy().astype("<f4").tofile(FOLDER / "spectrogram.bin")

    text = f"{START}<|en|>{''.join(TASK)} three five two"
    ids = tokenizer.encode(text, add_special_tokens=False)
    scores = whisper(features, decoder_input_ids=torch.tensor([ids])).logits[0, -1]
    scores.numpy().astype("<f4").tofile(FOLDER / "scores.bin")
    (FOLDER / "ids.json").write_text(json.dumps(ids) + "\n")


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    tokenizer = make_tokenizer()
    whisper = make_whisper(tokenizer)
    train(whisper, tokenizer)
    with torch.no_grad():
        export(whisper.eval(), tokenizer, FOLDER)
        record(whisper, tokenizer)


if __name__ == "__main__":
    main()
