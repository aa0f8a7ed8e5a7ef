"""A few pictures, and tiny models as people save them."""

import numpy as np
import torch
import toy
from PIL import Image

import empirical

TINY = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 12, "patch_size": 4}


def write_pictures(folder, labels, side=96):
    """Two test images for each label, smooth enough that rounding in a resize changes little."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, rows = np.random.default_rng(0), ["path,split,label,env"]
    for index in range(2 * len(labels)):
        coarse = Image.fromarray(rng.integers(40, 216, (12, 12, 3), dtype=np.uint8))
        coarse.resize((side + 7 * index, side), Image.Resampling.BILINEAR).save(folder / f"{index}.png")
        rows.append(f"{index}.png,test,{labels[index // 2]},s{index % 2}")
    (folder / "data.csv").write_text("\n".join(rows))
    return folder / "data.csv"


def pictures_of(manifest):
    rows = [line.split(",") for line in manifest.read_text().splitlines()]
    return [Image.open(manifest.with_name(path)) for path, split, *_ in rows if split == "test"]


def audit(manifest, out, **changes):
    return empirical.evaluate(empirical.Settings(dataset=manifest, **{"detectors": ("energy",)} | changes), out)


def logits_of(run):
    return torch.tensor(run.test.outputs.logits)


def save_vit(folder, labels=("c1", "c0"), seed=0, **saving):
    import transformers

    torch.manual_seed(seed)
    named = {"id2label": dict(enumerate(labels))} if labels else {"num_labels": 2}
    config = transformers.ViTConfig(**TINY, **named, intermediate_size=16, initializer_range=0.2)
    model = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size={"height": toy.SIDE, "width": toy.SIDE}, image_mean=[0.3] * 3)
    model.save_pretrained(folder, **saving)
    processor.save_pretrained(folder)
    return model, processor
