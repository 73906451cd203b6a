"""Text in many scripts, a vocabulary trained on it, and models that hold only a tokenizer."""

import functools
import json
import random
import unicodedata
from pathlib import Path

import gguf
import numpy as np
from gguf import TokenType
from safetensors.numpy import save_file
from tokenizers import models, pre_tokenizers, trainers

from modelkit.vocabulary import CONTROLS, MARKERS, byte_level, read_vocabulary

SENTENCES = [
    "The sluice gate's open, they've said; WE'LL see if it'S true. I'd wait, isn't it 12,345.6?",
    "Größere Schleusen öffnen früh. Où est l'écluse ? ¿Cuándo abrirá? Cửa cống đã mở rồi.",
    "Шлюз открывается утром, и вода идёт вниз. Ο υδατοφράκτης ανοίγει το πρωί.",
    "水闸在早晨打开，河水流向下游。水門は朝に開きます。ゲートがひらく。수문은 아침에 열립니다.",
    "जलद्वार सुबह खुलता है और पानी नीचे बहता है। জলকপাট সকালে খোলে। மதகு காலையில் திறக்கும்.",
    "ประตูน้ำเปิดตอนเช้า น้ำไหลลงไป ទ្វារទឹកបើក ရေတံခါး ᠤᠰᠤᠨ\u180eᠠ",
    "تُفْتَحُ البَوَّابَةُ صَبَاحًا ١٢٣ הַשַּׁעַר נִפְתָּח בַּבֹּקֶר",
    "👩\u200d👩\u200d👧 🇳🇱 ❤\ufe0f ∑ x² ≠ ½ Ⅻ ﬁ \u212b \u2126 'ſ",
    'for (size_t i = 0; i < n; i++) {\r\n\tsum += a[i] * b[i];  // "dot"\r\n}\r\n',
    "def f(x):\n    return {'k': x ** 2, \"v\": [1.5e-3, None]}  \n\n\n<a href='/p?q=1'>x</a>",
]
# Unicode's spaces, and what regular-expression engines and Python mistake for them.
SPACES = " \t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff"
ODDITIES = [*SPACES, *CONTROLS, *MARKERS, "\0", "<|im_", "\u0301", "\u0323", "\u0338", "\u11a7"]


def mixed_text(seed, size):
    """At least `size` bytes of sentences, cut up, decomposed and strewn with odd characters."""
    rng = random.Random(seed)
    pieces = []
    while size > 0:
        piece = rng.choice(SENTENCES)
        if rng.random() < 0.3:
            piece = unicodedata.normalize("NFD", piece)
        start = rng.randrange(len(piece))
        piece = piece[start : start + rng.randrange(1, 60)]
        piece += "".join(rng.choices(ODDITIES, k=rng.choice([0, 0, 1, 2, 5])))
        pieces.append(piece)
        size -= len(piece.encode())
    return "".join(pieces)


@functools.cache
def trained_vocabulary():
    """Trained across word boundaries, so that a cut in the wrong place changes the ids."""
    tokenizer = byte_level(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=4000, initial_alphabet=alphabet, show_progress=False)
    text = mixed_text(0, 200_000).replace(">", "")  # or it would learn the markers
    lines = [text[at : at + 12] for at in range(0, len(text), 12)]
    tokenizer.train_from_iterator(lines + [c * 64 for c in "a \n!水"] * 50, trainer)
    return read_vocabulary(json.loads(tokenizer.to_str()))


def tokenizer_gguf(path, vocabulary, architecture="qwen35", template=None, **changes):
    """`changes` replace the tokenizer.ggml keys; None removes one."""
    kinds = [TokenType.NORMAL] * len(vocabulary.ordinary)
    kinds += [TokenType.CONTROL] * len(CONTROLS) + [TokenType.USER_DEFINED] * len(MARKERS)
    keys = {
        "model": "gpt2",
        "pre": "qwen35" if architecture == "qwen35" else "qwen2",
        "tokens": vocabulary.tokens,
        "token_type": [int(kind) for kind in kinds],
        "merges": [" ".join(pair) for pair in vocabulary.merges],
    }
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (keys | changes).items():
        if value is not None:
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    if template is not None:
        writer.add_chat_template(template)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def tokenizer_folder(folder: Path, tokenizer_json, settings=None, model_type="qwen3_5"):
    folder.mkdir(exist_ok=True)
    save_file({"unused": np.zeros(1, np.float32)}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer_json))
    if settings is not None:
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def assert_refused(result, *parts):
    assert result.returncode in (1, 2), result.stderr
    assert not result.stdout
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for part in parts:
        assert str(part) in result.stderr
