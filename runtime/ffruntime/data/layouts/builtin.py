"""The data sets that have a name: `digits`, `mnist` and `cifar10`."""

import hashlib
from pathlib import Path

import numpy as np

from ffruntime.data.disk_array import cache_folder
from ffruntime.data.progress import shown
from ffruntime.data.samples import Raw
from ffruntime.errors import DataError

BLOCK_BYTES = 1 << 15
MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist/"
# The publishers give MD5 sums. They catch a damaged download; HTTPS vouches for the source.
DOWNLOADS = {
    "mnist": {
        MNIST + "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        MNIST + "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
        MNIST + "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
        MNIST + "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    },
    "cifar10": {"https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"},
}


def read_digits(split: str) -> Raw:
    """scikit-learn's 8x8 handwritten digits, as pixels in 0-255. Every fifth of each class is for testing."""
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise DataError("The digits come with scikit-learn. Run `pip install scikit-learn`.") from None

    digits = load_digits()
    test = np.zeros(len(digits.target), bool)
    for digit in range(10):
        test[np.flatnonzero(digits.target == digit)[4::5]] = True
    chosen = test == (split == "test")
    return Raw((digits.images[chosen] * 255 / 16).round().astype(np.uint8), digits.target[chosen])


def fetch(name: str) -> Path:
    """The set's folder in the cache. It appears there only when every file has passed its checksum."""
    folder = cache_folder() / name
    if folder.is_dir():
        return folder
    import tempfile
    from http.client import HTTPException

    try:
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch) / name
            draft.mkdir()
            for url, checksum in DOWNLOADS[name].items():
                path = draft / url.rpartition("/")[2]
                if _download(url, path) != checksum:
                    raise DataError(f"{url} arrived with a wrong checksum. Try again, or pass a folder that holds it.")
                if path.name.endswith(".tar.gz"):
                    _unpack(path)
            draft.rename(folder)
    except (OSError, HTTPException) as error:
        if not folder.is_dir():
            raise DataError(f"Cannot download {name} ({error}). Go online, or pass a folder that holds it.") from None
    return folder


def _download(url: str, path: Path) -> str:
    from urllib.request import urlopen

    digest = hashlib.md5(usedforsecurity=False)
    with urlopen(url, timeout=30) as response, path.open("wb") as file:
        count = -(-int(response.headers.get("Content-Length", 0)) // BLOCK_BYTES)
        for block in shown(iter(lambda: response.read(BLOCK_BYTES), b""), count, f"Downloading {path.name}"):
            digest.update(block)
            file.write(block)
    return digest.hexdigest()


def _unpack(path: Path) -> None:
    """Put the archive's files in its place, without their folders."""
    import tarfile

    with tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                path.with_name(Path(member.name).name).write_bytes(content.read())
    path.unlink()
