"""Small models that see, pictures for them, and the logits that transformers gives after one."""

import base64
import io
import json

import numpy as np
from PIL import Image, ImageDraw

from glmtool.chat import Hardware
from glmtool.convert import convert

from . import tiny_vocab
from .files import edit_json

MARKERS = ("<|begin_of_image|>", "<|image|>", "<|end_of_image|>")
BEGIN, IMAGE, END = range(max(tiny_vocab.IDS.values()) + 1, max(tiny_vocab.IDS.values()) + 4)
EXACT = Hardware(flash_attention=False, cache_type_k="f32", cache_type_v="f32")
_PROCESSORS = {"Glm5Next": "Glm5NextImageProcessorPil"}


def converted(folder, case):
    """Returns transformers' model, and the conversion of it with its projector."""
    from . import reference

    model = reference.saved(folder / "source", case)
    added = {t: tiny_vocab.added_token(name) for t, name in enumerate(MARKERS, BEGIN)}
    tokenizer, config = (folder / "source" / f"tokenizer{end}.json" for end in ("", "_config"))
    tokens = tiny_vocab.tokenizer_json()["added_tokens"]
    edit_json(tokenizer, added_tokens=tokens + [{"id": t, **each} for t, each in added.items()])
    edit_json(
        config, added_tokens_decoder=json.loads(config.read_text())["added_tokens_decoder"] | added
    )
    return model, convert(folder / "source", f"{folder}/", outtype="f32", mmproj=True)


def noise(seed, size=(140, 112)):
    """Neither transformers nor libmtmd scales an image of this size, which takes 20 tokens."""
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8))


def drawing(colour="red"):
    image = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(image).ellipse((96, 96, 416, 416), fill=colour)
    return image


def encoded(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def in_base64(image):
    return base64.b64encode(image if isinstance(image, bytes) else encoded(image)).decode()


def url(image):
    return f"data:image/png;base64,{in_base64(image)}"


def asking(*parts):
    """A user's message of texts and images."""
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": url(part)}}
        for part in parts
    ]
    return {"role": "user", "content": content}


def last_logits(model, ids, images):
    """`ids` has a negative id for each row of an image."""
    import torch
    import transformers

    family = type(model).__name__.removesuffix("ForConditionalGeneration")
    processor = getattr(transformers, _PROCESSORS.get(family, "Glm4vImageProcessorPil"))()
    model.config.image_token_id = IMAGE
    model.config.image_start_token_id, model.config.image_end_token_id = BEGIN, END
    ids = torch.tensor([list(ids)])
    pixels = processor(images=images, return_tensors="pt")
    with torch.no_grad():
        given = {"input_ids": ids.masked_fill(ids < 0, IMAGE), "mm_token_type_ids": (ids < 0).int()}
        return model(**given, **pixels).logits[0, -1].numpy()
