"""File discovery: the user's input files in a directory tree."""

import os
from contextlib import suppress
from pathlib import Path

from fishlib.outputs import InputIdentity

# The raster formats that Pillow decodes itself.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".tif", ".tiff", ".webp"),
    *(".heic", ".heif", ".hif", ".heics", ".heifs", ".avif", ".avifs", ".bmp", ".dib", ".gif"),
    *(".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm"),
    *(".psd", ".qoi", ".tga", ".pcx", ".dcx", ".dds", ".sgi", ".rgb", ".rgba", ".bw", ".ras"),
    *(".fits", ".pcd", ".im", ".msp", ".pxr", ".blp", ".xbm", ".xpm", ".ico", ".icns"),
)
CAMERA_RAW_SUFFIXES = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf"),
    *(".rw2", ".rwl", ".pef", ".srw", ".x3f", ".3fr", ".fff", ".iiq", ".erf", ".kdc", ".dcr"),
    *(".mrw", ".mef", ".mos", ".gpr", ".raw"),
)
# Images that cannot be decoded. They are reported, so that no photo is skipped silently.
UNSUPPORTED_IMAGE_SUFFIXES = (
    *CAMERA_RAW_SUFFIXES,
    *(".jxl", ".jxr", ".wdp", ".exr", ".hdr", ".pam", ".bpg", ".xcf", ".psb", ".eps", ".svg"),
    *(".dcm", ".czi", ".nd2", ".lif", ".lsm"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv"),
    *(".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".m2v", ".vob", ".mxf", ".ogv", ".dav", ".y4m"),
    *(".h264", ".h265", ".264", ".265", ".hevc", ".mjpeg", ".mjpg"),
)
# What the names of image and video outputs append to the name of their input.
OUTPUT_SUFFIXES = ".overlay.jpg", ".mask.png", ".overlay.mp4", ".count.png"
OVERLAY_SUFFIX, MASK_SUFFIX, VIDEO_OVERLAY_SUFFIX, RUNNING_COUNT_SUFFIX = OUTPUT_SUFFIXES
RUN_FILE = "fishlib_run.json"
# Thumbnails, deleted files and snapshots that systems keep beside the user's files, in lower case.
SYSTEM_DIRECTORIES = {
    *("__macosx", "network trash folder", "temporary items"),  # macOS
    *("$recycle.bin", "recycler", "recycled", "system volume information"),  # Windows
    *("lost+found", "lost.dir"),  # Linux, Android
    *("@eadir", "@tmp", "@sharesnap", "#recycle", "#snapshot"),  # Synology
    *("@recycle", "@recently-snapshot", "@transcode", "@__thumb"),  # QNAP
    *("~snapshot", "thmbnl", "avchdtn"),  # NetApp; Sony and Panasonic memory cards
}


def find_files(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the files in the tree of `directory`, and its unreadable directories.

    Hidden files, system directories, training runs and fishlib's outputs are excluded.
    """
    paths: list[Path] = []
    errors: list[OSError] = []
    visited = set()  # A symbolic link may form a cycle.
    for top, subdirectories, names in os.walk(directory, onerror=errors.append, followlinks=True):
        parent = Path(top)
        visited.add(parent.resolve())
        if RUN_FILE in names and parent != directory:
            subdirectories.clear()
            continue
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if not name.startswith(".")
            and name.lower() not in SYSTEM_DIRECTORIES
            and (parent / name).resolve() not in visited
        )
        paths += [
            parent / name
            for name in names
            if not (name.startswith(".") or name.endswith(OUTPUT_SUFFIXES))
        ]
    return paths, [Path(error.filename) for error in errors]


def is_image(name: str) -> bool:
    """Return whether the file name `name` is that of an image that fishlib can decode."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_unsupported_image(name: str) -> bool:
    """Return whether the file name `name` is that of an image that fishlib cannot decode."""
    return name.lower().endswith(UNSUPPORTED_IMAGE_SUFFIXES)


def is_video(name: str) -> bool:
    """Return whether the file name `name` is that of a video."""
    return name.lower().endswith(VIDEO_SUFFIXES)


def is_boxes_file(name: str) -> bool:
    """Return whether the file name `name` may be that of a MOT text file."""
    return name.lower().endswith((".txt", ".csv"))


def find_media_files(directory: Path, include_videos: bool = False) -> list[Path]:
    """Return the images in the tree of `directory`, sorted.

    Unsupported images and unreadable directories are included, so that each gets an error row.
    """
    paths, unreadable_directories = find_files(directory)
    media_paths = [
        path
        for path in paths
        if is_image(path.name)
        or is_unsupported_image(path.name)
        or (include_videos and is_video(path.name))
    ]
    return sorted(media_paths + unreadable_directories)


def identify_directory(directory: Path) -> InputIdentity:
    """Identify a labelled `directory` for the overwrite guard by its images' names and sizes.

    Label files are excluded, so that the directory is the same input after they are corrected.
    """
    paths, _ = find_files(directory)
    image_paths = [path for path in paths if is_image(path.name)]
    keys = []
    for path in image_paths or paths:  # LabelMe files may embed their images.
        with suppress(OSError):
            keys.append(f"{path.name}:{path.stat().st_size}")
    return InputIdentity([directory], keys)
