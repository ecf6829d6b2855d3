"""Whatever the bytes, a reader gives cells or an InputError, and a false size costs no memory."""

import struct
import subprocess
import sys
import zipfile
import zlib
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from roifile import ImagejRoi

from cellweave.errors import InputError
from cellweave.io.exports.ctc import read_parents
from cellweave.pipeline.inputs.opening import open_frames

PIECES = ["frame", "label", "y", "x", "z", "area", "Image", "POSITION_X", "0", "1", "007", "2.5", "1,234"]
PIECES += ["1e999", "9" * 30, "-", "NaN", "", " ", '"', "\r", "\0", "µ", "=", ";", "\t", "\n"]
ROWS = st.lists(st.lists(st.sampled_from(PIECES), min_size=4, max_size=4), max_size=4)


def read_or_refuse(path):
    with suppress(InputError):
        frames = open_frames(path)
        assert all(np.isfinite(frame.cells[["y", "x"]].to_numpy()).all() for frame in frames)
        assert not frames.table().duplicated(["frame", "label"]).any()


@settings(max_examples=200)
@given(ROWS, st.sampled_from(",;\t "), st.sampled_from([None, *PIECES]))
def test_fuzzed_tables(tmp_path_factory, rows, separator, fourth):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    header = [] if fourth is None else [["frame", "y", "x", fourth]]
    path.write_text("\n".join(separator.join(row) for row in header + rows))
    read_or_refuse(path)
    with suppress(InputError):
        read_parents(path)


WRITERS = {
    "a.tif": lambda path, masks: tifffile.imwrite(path, masks[:2, :6, :6], imagej=True),
    "b.tif": lambda path, masks: tifffile.imwrite(path, masks, ome=True, compression="zlib"),
    "a.png": lambda path, masks: Image.fromarray(masks[0]).save(path),
    "a.npy": lambda path, masks: np.save(path, masks[:, :6, :6]),
    "a_seg.npy": lambda path, masks: np.save(path, {"masks": masks[0, :6, :6]}),
    "a.roi": lambda path, masks: ImagejRoi.frompoints([[0.5, 0], [4, 0], [4, 4]]).tofile(path),
    "a.parquet": lambda path, masks: pd.DataFrame({"frame": [0, 1], "y": 1.0, "x": 2.0}).to_parquet(path),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_fuzzed_files(tmp_path, masks, name):
    WRITERS[name](tmp_path / name, masks)
    data, random = np.fromfile(tmp_path / name, np.uint8), np.random.default_rng(0)
    for _ in range(60):
        damaged = data.copy()
        damaged[random.integers(len(data), size=2)] = random.integers(256, size=2)
        damaged.tofile(tmp_path / name)
        read_or_refuse(tmp_path / name)


def write_enormous_files(folder):
    tifffile.imwrite(folder / "a.tif", np.ones((8, 8), np.uint16), compression="zlib", metadata=None)
    with tifffile.TiffFile(folder / "a.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[tag].overwrite(2_000_000)
    plane = np.ones((8, 8), np.uint16)
    claim = "ImageJ=1.11a\nimages=2000000000\nframes=2000000000\n"
    tifffile.imwrite(folder / "b.tif", plane, description=claim, metadata=None)
    claim = tifffile.OmeXml()
    claim.addimage(plane.dtype, plane.shape, (1, 1, 1, 8, 8, 1), axes="YX")
    claim = claim.tostring().replace('SizeT="1"', 'SizeT="2000000000"')
    tifffile.imwrite(folder / "c.tif", plane, description=claim, metadata=None)
    Image.fromarray(plane).save(folder / "a.png")
    data = (folder / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 500_000, 500_000) + data[24:29]
    (folder / "a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("a.roi", b"Iout")
        archive.filelist[0].file_size = 2**40
    with (folder / "a.npy").open("wb") as stream:
        header = {"descr": "<u2", "fortran_order": False, "shape": (9, 10**6, 10**6)}
        np.lib.format.write_array_header_1_0(stream, header)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_enormous_claims_are_refused_under_a_memory_cap(tmp_path):
    write_enormous_files(tmp_path)
    script = """
import resource, sys
from cellweave.errors import InputError
from cellweave.pipeline.inputs.opening import open_frames
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for path in sys.argv[1:]:
    try:
        open_frames(path).table()
    except InputError as error:
        print(isinstance(error.__cause__, MemoryError), error)
"""
    files = sorted(map(str, tmp_path.iterdir()))
    done = subprocess.run([sys.executable, "-c", script, *files], capture_output=True, text=True, timeout=120)
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [["False", file] for file in files]
