"""MP4 and GIF, through FFmpeg."""

import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from imageio_ffmpeg import get_ffmpeg_exe

# For each suffix: what its files hold near their start, and how it is encoded. A GIF gets a palette a frame.
FORMATS = {
    ".mp4": ("ftyp", "-c:v libx264 -preset veryfast -crf 18 -pix_fmt yuv420p -movflags +faststart"),
    ".gif": ("GIF8", "-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"),
}


def write_video(path: Path, frames: Iterable[np.ndarray], shape: tuple[int, ...], rate: int) -> None:
    """`frames` are (*shape, 3) bytes with even sides, and `rate` of them are shown a second."""
    source = f"-v error -f rawvideo -pix_fmt rgb24 -s {shape[1]}x{shape[0]} -r {rate} -i -"
    # Under a plain name, since FFmpeg reads patterns and protocols into others.
    plain = path.with_name(f"movie{path.suffix.lower()}")
    command = [get_ffmpeg_exe(), *source.split(), *FORMATS[plain.suffix][1].split(), plain.name]
    with subprocess.Popen(command, cwd=path.parent, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as encoder:
        with suppress(BrokenPipeError):
            for frame in frames:
                encoder.stdin.write(frame.tobytes())  # type: ignore[union-attr]
        complaint = encoder.communicate()[1].decode(errors="replace").strip()
    if encoder.returncode:
        raise OSError(f"FFmpeg could not write the movie: {complaint[-300:]}")
    plain.replace(path)
