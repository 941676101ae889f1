"""The time and peak memory of `audit` and `count` on 2,000 and on 20,000 small images.

Run it on an idle Linux or macOS machine: python benchmarks/scaling.py
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from timing import measure_process, save_benchmark

IMAGE_COUNTS = (2_000, 20_000)
IMAGE_SIZE = 128  # pixels


def write_labelled_image(directory: Path, seed: int) -> None:
    """Write a JPEG of dark ellipses on a constant tray background, and its YOLO label file."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), (70, 90, 110))
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((4, 4, IMAGE_SIZE - 4, IMAGE_SIZE - 4), 12, (200, 215, 220))
    lines = []
    for _ in range(rng.integers(5, 20)):
        centre = rng.uniform(16, IMAGE_SIZE - 16, 2)
        size = rng.permutation([rng.uniform(8, 16), 4])
        draw.ellipse([*(centre - size / 2), *(centre + size / 2)], (50, 45, 40))
        lines.append("0 " + " ".join(f"{value / IMAGE_SIZE:.4f}" for value in (*centre, *size)))
    image.save(directory / f"tray_{seed:05}.jpg", quality=90)
    (directory / f"tray_{seed:05}.txt").write_text("\n".join(lines))


def measure_command(command: str, image_count: int, *arguments: object) -> dict:
    """Return the result row of `fishlib <command> <arguments>`, which reads `image_count` files."""
    usage = measure_process("-m", "fishlib", command, *arguments)
    return {
        "command": command,
        "photos": image_count,
        "seconds": round(usage.seconds, 1),
        "ms_per_photo": round(1000 * usage.seconds / image_count, 2),
        "peak_mb": round(usage.peak_mb),
    }


def measure_dataset_size(image_count: int) -> list[dict]:
    """Return the rows of `audit` and `count` on a temporary dataset of `image_count` images."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "images")
        sheet_path = Path(temporary_directory, "sheet.jpg")
        directory.mkdir()
        (directory / "classes.txt").write_text("fry")
        for seed in range(image_count):
            write_labelled_image(directory, seed)
        return [
            measure_command("audit", image_count, directory, "--json", "--sheet", sheet_path),
            measure_command("count", image_count, directory),
        ]


if __name__ == "__main__":
    rows = [row for image_count in IMAGE_COUNTS for row in measure_dataset_size(image_count)]
    save_benchmark("scaling", pd.DataFrame(rows))
