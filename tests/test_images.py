import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from fishlib.data import colour_profiles
from fishlib.data.file_discovery import find_media_files, is_image
from fishlib.data.images import convert_image, read_header, read_image
from fishlib.errors import FishlibError
from study.synthetic.fry.rendering import render_fry

# What a camera stores for each EXIF orientation: the inverse of the transform that it requests.
STORED_PIXELS = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: lambda image: image.swapaxes(0, 1),
    6: np.rot90,
    7: lambda image: np.rot90(image, 2).swapaxes(0, 1),
    8: lambda image: np.rot90(image, -1),
}
# Made with pillow-heif, because the decoder that fishlib depends on cannot encode.
HEIC_PATH = Path(__file__).with_name("files") / "red_over_blue_turned.heic"
LINEAR_SRGB_TO_P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]
LINEAR_SRGB_TO_ADOBE = [[0.7151, 0.2849, 0], [0, 1, 0], [0, 0.0412, 0.9588]]
P3_PROFILE = colour_profiles.build_rgb_profile(
    colour_profiles.DISPLAY_P3, colour_profiles.SRGB_CURVE
)


@pytest.fixture(scope="module")
def scene():
    return render_fry(1, (160, 96), "tray", 10).image


@pytest.fixture(scope="module")
def noisy_scene():
    image = render_fry(1, (480, 320), "tray", 30).image
    noise = np.random.default_rng(0).normal(0, 8, image.shape)
    return (image + noise).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def colour_patches():
    patches = np.random.default_rng(0).integers(40, 256, (4, 4, 3), dtype=np.uint8)
    return patches.repeat(32, 0).repeat(32, 1)


def assert_similar(actual, expected, tolerance=3):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).mean() < tolerance


def encode_image(pixels, file_format, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format, **options)
    return buffer.getvalue()


def pack_tiff_directory(entries, payload=b""):
    """`entries` are (tag, type, count, value or offset). `payload` starts at offset 8."""
    table = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    header = b"II*\0" + struct.pack("<I", 8 + len(payload))
    return header + payload + struct.pack("<H", len(entries)) + table + bytes(4)


def insert_png_chunk(png, name, payload, offset):
    checksum = struct.pack(">I", zlib.crc32(name + payload))
    return png[:offset] + struct.pack(">I", len(payload)) + name + payload + checksum + png[offset:]


def decode_srgb_curve(pixels):
    values = pixels / 255
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def convert_to_p3(pixels):
    linear = decode_srgb_curve(pixels) @ np.transpose(LINEAR_SRGB_TO_P3)
    return (255 * (1.055 * linear ** (1 / 2.4) - 0.055)).round().astype(np.uint8)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", STORED_PIXELS)
def test_orientation_is_applied(orientation, file_format, scene):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    quality = {} if file_format == "TIFF" else {"quality": 95}
    content = encode_image(STORED_PIXELS[orientation](scene), file_format, exif=exif, **quality)
    assert_similar(read_image(content)[0], scene)
    assert_similar(convert_image(Image.open(io.BytesIO(content)))[0], scene)
    small_image, shape = read_image(content, 40)
    assert (small_image.shape, shape) == ((40, 24, 3), (160, 96))
    assert read_header(content) == (shape, orientation)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "malformed_entry",
    [
        (282, 10, 1, 8),  # XResolution is the signed rational -72/1.
        (282, 2, 2, ord("7")),  # XResolution is text.
        (271, 2, 40, 10**6),  # Make lies outside the block.
        (34665, 4, 1, 10**6),  # The Exif directory lies outside the block.
        (270, 99, 1, 0),  # ImageDescription has an unknown type.
    ],
)
@pytest.mark.filterwarnings("error")
def test_malformed_exif_tag_does_not_affect_pixels(malformed_entry, file_format, scene):
    def read_with_entries(*entries):
        exif = b"Exif\0\0" + pack_tiff_directory(sorted(entries), struct.pack("<ii", -72, 1))
        return read_image(encode_image(np.rot90(scene), file_format, exif=exif))[0]

    valid_entries = (274, 3, 1, 6), (296, 3, 1, 2)
    actual = read_with_entries(malformed_entry, *valid_entries)
    np.testing.assert_array_equal(actual, read_with_entries(*valid_entries))
    assert_similar(actual, scene, 4)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "block",
    [b"garbage!" * 9, b"II*\0", b"MM\0*\xff\xff\xff\xff", pack_tiff_directory([(274, 3, 1, 77)])],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_unparsable_exif_is_ignored(block, file_format, scene):
    content = encode_image(scene, file_format, exif=b"Exif\0\0" + block)
    expected = read_image(encode_image(scene, file_format))[0]
    np.testing.assert_array_equal(read_image(content)[0], expected)
    assert read_header(content) == ((160, 96), 1)


def test_rotated_heic_is_upright():
    image, shape = read_image(HEIC_PATH)
    assert shape == (96, 64)
    np.testing.assert_allclose(image[[10, 80], 32], [(200, 40, 40), (40, 40, 200)], atol=6)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *[("CMYK", "a.tif"), ("P", "a.png"), ("RGBA", "a.png"), ("P", "a.gif"), ("L", "a.pgm")],
        *[("RGB", f"a.{suffix}") for suffix in ("bmp", "JPG", "jpe", "ppm", "jp2", "tga", "pcx")],
    ],
)
def test_formats_and_modes_are_found_and_decoded(mode, name, scene, tmp_path):
    image = Image.fromarray(scene)
    image = image.quantize() if mode == "P" else image.convert(mode)
    image.save(tmp_path / name)
    assert is_image(name)
    assert_similar(read_image(tmp_path / name)[0], np.asarray(image.convert("RGB")), 4)


def test_format_is_detected_from_content(scene, tmp_path):
    (tmp_path / "a.png").write_bytes(encode_image(scene, "JPEG", quality=95))
    assert_similar(read_image(tmp_path / "a.png")[0], scene)


def test_postscript_is_not_opened(scene):
    with pytest.raises(FishlibError, match="known format"):
        read_header(encode_image(scene, "EPS"))


def test_unsupported_images_are_found_and_reported(scene, tmp_path):
    thumbnail = encode_image(scene, "TIFF")  # Pillow would accept these RAW files as TIFF.
    contents = {
        "a.NEF": (thumbnail, "camera RAW"),
        "b.tif": (encode_image(scene, "TIFF", tiffinfo={50706: b"\1\4\0\0"}), "camera RAW"),
        "c.jxl": (b"\xff\x0a" + bytes(99), r"\.jxl is not supported"),
    }
    for name, (content, message) in contents.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(FishlibError, match=message):
            read_image(tmp_path / name)
    assert [path.name for path in find_media_files(tmp_path)] == list(contents)


def test_system_directories_are_skipped(tmp_path):
    for directory in "@eaDir/a.jpg", "#recycle", "$RECYCLE.BIN/S-1", ".@__thumb", "@pond", "#3":
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "b.jpg").touch()
    assert [path.parent.name for path in find_media_files(tmp_path)] == ["#3", "@pond"]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("bit_count", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("is_grey", [False, True])
@pytest.mark.parametrize("hot_pixel_size", [0, 1, 5])
def test_bit_depth_is_inferred(hot_pixel_size, is_grey, bit_count, suffix, scene):
    expected = scene[..., [1, 1, 1]] if is_grey else scene.copy()
    levels = (expected / 255 * (2**bit_count - 1)).round().astype(np.uint16)
    hot_pixels = np.s_[20 : 20 + hot_pixel_size, 20 : 20 + hot_pixel_size]
    levels[hot_pixels] = 60000 if hot_pixel_size == 1 else 65535
    content = cv2.imencode(suffix, levels[..., 0] if is_grey else levels[..., ::-1])[1].tobytes()
    for actual, _ in read_image(content), convert_image(Image.open(io.BytesIO(content))):
        actual[hot_pixels] = expected[hot_pixels]
        np.testing.assert_array_equal(actual, expected)


def test_small_bright_object_sets_bit_depth():
    expected = np.full((400, 400), 2, np.uint8)
    expected[50:54, 50:60] = 200
    actual = read_image(encode_image(expected.astype(np.uint16) * 257, "PNG"))[0]
    np.testing.assert_array_equal(actual[..., 0], expected)


@pytest.mark.parametrize("orientation", STORED_PIXELS)
def test_orientation_of_12_bit_colour(orientation, scene):
    levels = (STORED_PIXELS[orientation](scene) / 255 * 4095).round().astype("<u2")
    height, width, _ = levels.shape
    orientation_entry = (274, 3, 1, orientation)
    entries = [(256, 4, 1, width), (257, 4, 1, height), (258, 3, 3, 8), (259, 3, 1, 1)]
    entries += [(262, 3, 1, 2), (273, 4, 1, 14), orientation_entry, (277, 3, 1, 3)]
    entries += [(278, 4, 1, height), (279, 4, 1, levels.nbytes)]
    tiff = pack_tiff_directory(entries, struct.pack("<3H", 16, 16, 16) + levels.tobytes())
    opaque_bgra = np.dstack([levels[..., ::-1], np.full((height, width), 65535, np.uint16)])
    png = cv2.imencode(".png", opaque_bgra)[1].tobytes()
    png = insert_png_chunk(png, b"eXIf", pack_tiff_directory([orientation_entry]), 33)
    for content in tiff, png:
        np.testing.assert_array_equal(read_image(content)[0], scene)


@pytest.mark.parametrize("white_level", [1, 255])
def test_float_image_tolerates_overshoot_and_nan(white_level, scene):
    levels = scene[..., 1] / np.float32(255) * white_level
    levels[:4, :4] = 1.05 * white_level
    levels[4, 0] = np.nan
    actual = read_image(encode_image(levels, "TIFF"))[0]
    np.testing.assert_array_equal(actual[5:, :, 0], scene[5:, :, 1])


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_display_p3_is_converted_to_srgb(file_format, colour_patches):
    p3_pixels = convert_to_p3(colour_patches)
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}
    content = encode_image(
        p3_pixels, file_format, icc_profile=P3_PROFILE, **options.get(file_format, {})
    )
    assert np.abs(p3_pixels.astype(int) - colour_patches).mean() > 5
    assert_similar(read_image(content)[0], colour_patches, 1)
    assert_similar(convert_image(Image.open(io.BytesIO(content)))[0], colour_patches, 1)


def test_display_p3_is_recognised_from_heic_colour_box():
    content = HEIC_PATH.read_bytes()
    p3_content = content.replace(b"nclx\0\x01", b"nclx\0\x0c")
    stored_colour = read_image(content)[0][10, 32]
    expected = read_image(encode_image(stored_colour[None, None], "PNG", icc_profile=P3_PROFILE))
    assert expected[0][0, 0, 0] > stored_colour[0] + 10
    np.testing.assert_array_equal(read_image(p3_content)[0][10, 32], expected[0][0, 0])


def test_adobe_rgb_is_recognised_from_exif(colour_patches):
    linear = decode_srgb_curve(colour_patches) @ np.transpose(LINEAR_SRGB_TO_ADOBE)
    adobe_pixels = (255 * linear ** (1 / 2.2)).round().astype(np.uint8)
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    content = encode_image(adobe_pixels, "JPEG", exif=exif, quality=100, subsampling=0)
    assert_similar(read_image(content)[0], colour_patches, 1)


def test_srgb_malformed_and_mismatched_profiles_leave_pixels_unchanged(colour_patches):
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in srgb_profile, P3_PROFILE[:200], b"garbage":
        content = encode_image(colour_patches, "PNG", icc_profile=profile)
        np.testing.assert_array_equal(read_image(content)[0], colour_patches)
    grey_content = encode_image(colour_patches[..., 0], "PNG", icc_profile=P3_PROFILE)
    np.testing.assert_array_equal(read_image(grey_content)[0], colour_patches[..., [0, 0, 0]])


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "AVIF"])
@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.7])
def test_truncated_file_is_rejected(file_format, kept_fraction, scene):
    content = encode_image(scene, file_format)
    with pytest.raises(FishlibError):
        read_image(content[: int(kept_fraction * len(content))], 40)


@pytest.mark.parametrize(
    ("file_format", "options"),
    [
        ("JPEG", {"quality": 98}),
        ("JPEG", {"optimize": True}),
        ("JPEG", {"progressive": True}),
        ("JPEG", {"exif": b"Exif\0\0 the end of a thumbnail: \xff\xd9", "quality": 98}),
        ("PNG", {}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True}),
        ("AVIF", {"speed": 10}),
    ],
)
def test_zero_filled_tail_is_rejected_but_padding_is_not(file_format, options, noisy_scene):
    content = encode_image(noisy_scene, file_format, **options)
    for kept_fraction in 0.3, 0.5, 0.8:
        damaged = content[: int(kept_fraction * len(content))].ljust(len(content), b"\0")
        with pytest.raises(FishlibError, match="cannot be read"):
            read_image(damaged, 100)
    np.testing.assert_array_equal(read_image(content + bytes(9000))[0], read_image(content)[0])


@pytest.mark.parametrize("optimize", [False, True])
def test_jpeg_with_missing_data_before_end_marker_is_rejected(optimize, noisy_scene):
    content = encode_image(noisy_scene, "JPEG", optimize=optimize)
    for damaged in content[:9000] + bytes(4096) + content[13096:], content[:9000] + content[-2:]:
        with pytest.raises(FishlibError, match="interrupted copy"):
            read_image(damaged)


@pytest.mark.parametrize("level", [0, 128, 255])
@pytest.mark.parametrize(
    ("file_format", "options"),
    [
        ("JPEG", {}),
        ("JPEG", {"optimize": True}),
        ("JPEG", {"progressive": True}),
        ("WEBP", {"method": 0, "quality": 90}),
        ("AVIF", {"speed": 10}),
    ],
)
def test_flat_region_is_not_taken_for_damage(file_format, options, level, noisy_scene):
    image = np.pad(noisy_scene, [(0, 700), (0, 0), (0, 0)], constant_values=level)
    actual = read_image(encode_image(image, file_format, **options))[0]
    assert_similar(actual[500:], image[500:])


def test_image_above_pixel_limit_is_rejected_from_header(scene):
    png = encode_image(scene, "PNG")
    header = struct.pack(">II", 16000, 16000) + png[24:29]
    with pytest.raises(FishlibError, match="250 megapixels"):
        read_image(insert_png_chunk(png[:8] + png[33:], b"IHDR", header, 8))


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF"])
@pytest.mark.filterwarnings("error")
def test_pillow_pixel_limit_does_not_apply(file_format, scene, monkeypatch):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = encode_image(np.rot90(scene), file_format, exif=exif)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert_similar(read_image(content)[0], scene)


def test_reading_does_not_register_heif_with_pillow():
    code = (
        "import sys, pathlib, PIL.Image, fishlib.data.images as images\n"
        "print(images.read_image(pathlib.Path(sys.argv[1]))[1], 'HEIF' in PIL.Image.OPEN)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, HEIC_PATH], text=True)
    assert output.strip() == "(96, 64) False"
