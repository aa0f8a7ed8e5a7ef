"""The packed MNIST digits that ship with spood. Rebuild them with `python -m empirical.tasks.mnist FOLDER`."""

import gzip
import hashlib
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from theory.support.errors import InputError

PACKED = Path(__file__).with_name("mnist.npz")
SIDE = 28
TRAINING_DIGITS = 60_000  # the test digits follow them
OFFICIAL_MD5 = {  # of the unpacked files
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}


@dataclass(frozen=True, eq=False)
class Digits:
    bits: np.ndarray  # 70,000 x 98 bytes: one bit a pixel, set where there is ink
    labels: np.ndarray


@cache
def digits() -> Digits:
    with np.load(PACKED) as packed:
        return Digits(packed["bits"], packed["labels"])


def pack(folder: Path, out: Path = PACKED) -> None:
    """Pack the four official `.gz` files in `folder`."""

    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{name}.gz").read_bytes())
        if hashlib.md5(content).hexdigest() != OFFICIAL_MD5[name]:
            raise InputError(f"{folder / name}.gz is not the official file: its MD5 sum differs.")
        return np.frombuffer(content, np.uint8, offset=header)

    images = np.concatenate([read(f"{split}-images-idx3-ubyte", 16) for split in ("train", "t10k")])
    labels = np.concatenate([read(f"{split}-labels-idx1-ubyte", 8) for split in ("train", "t10k")])
    np.savez_compressed(out, bits=np.packbits(images.reshape(-1, SIDE * SIDE) > 0, axis=1), labels=labels)


if __name__ == "__main__":
    pack(Path(sys.argv[1]))
