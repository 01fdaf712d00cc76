"""Through `resize` and `run` alike, a result keeps its input's type, bands, frames, colour meaning
and losslessness, unless the user names a format that cannot."""

import io
import struct
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import OpenImageIO
import pillow_heif
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms

import tilefold
from command_line import error_of, output_of, run_command
from image_files import (
    UPRIGHT,
    by_resize,
    by_run,
    deep_png,
    first_page,
    fits,
    flat_psd,
    frames_of,
    pixels_of,
    png,
)
from tilefold.cli.images import FORMATS

GENERATOR = np.random.default_rng(0)
BYTES = GENERATOR.integers(0, 256, (6, 8, 4), np.uint8)
WORDS = GENERATOR.integers(0, 65536, (6, 8, 4), np.uint16)
PALETTE = GENERATOR.integers(0, 256, (256, 3), np.uint8)
PALETTE[20] = PALETTE[5]  # So the colours alone cannot bring the labels back.
COLOURS = np.uint8([[255, 0, 0], [0, 255, 0], [0, 0, 255], [9, 99, 199]])
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[by_resize, by_run])
def resized(request):
    return request.param


def doubled(pixels):
    return pixels.repeat(2, 0).repeat(2, 1)


def indexed(indices):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(PALETTE.tobytes())
    return image


def as_read(name, options=""):
    output_of(f"run interpolate {name} scale_factor=1 -o read.npy {options}")
    return np.load("read.npy")


@pytest.mark.parametrize(
    ("dtype", "pair", "mean"),
    [
        *((name, [-10, 20], 5) for name in ("int8", "int16", "int32", "int64")),
        ("uint16", [200, 300], 250),
        ("uint32", [4_000_000_001, 4_000_000_003], 4_000_000_002),
        ("uint64", [2**40, 2**40 + 2], 2**40 + 1),
        *((name, [1.5, 2.5], 2) for name in ("float16", "float32")),
        ("float64", [1, 1 + 2**-40], 1 + 2**-41),
    ],
)
def test_byte_order_sign_and_type(resized, dtype, pair, mean):
    for order, compression, bands in [(">", None, 1), (">", "zlib", 1), ("<", "lzw", 3)]:
        pixels = (
            np.array([pair], dtype)[..., None].repeat(bands, 2).squeeze(2 if bands == 1 else ())
        )
        photometric = "rgb" if bands == 3 else "minisblack"
        tifffile.imwrite(
            "x.tif", pixels, byteorder=order, compression=compression, photometric=photometric
        )
        expected = np.full((1, 1, *pixels.shape[2:]), mean, dtype)
        assert_array_equal(tifffile.imread(resized("x.tif", "1x1")), expected, strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize(
    ("photometric", "bands"), [("rgb", 4), ("minisblack", 2), ("minisblack", 7)]
)
def test_a_band_that_is_not_alpha_is_left_alone(resized, photometric, bands, dtype):
    mean = np.arange(10, 10 * bands + 1, 10)
    pixels = np.array([[0 * mean, 2 * mean]], dtype)
    extra = (0,) * (bands - (3 if photometric == "rgb" else 1))
    tifffile.imwrite(
        "x.tif", pixels, photometric=photometric, extrasamples=extra, planarconfig="contig"
    )
    result, tags = first_page(resized("x.tif", "1x1"))
    assert_array_equal(result, np.array([[mean]], dtype), strict=True)
    assert tags["ExtraSamples"] == extra


@pytest.mark.parametrize("tile", [None, (16, 16)])
@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_deep_colour_in_tiff(resized, planes, tile):
    pixels = WORDS[..., :3] >> 4
    stored = pixels if planes == "contig" else np.moveaxis(pixels, -1, 0)
    tifffile.imwrite("x.tif", stored, photometric="rgb", planarconfig=planes, tile=tile)
    expected = tilefold.interpolate(pixels, (3, 5), mode="cubic", antialias=True, channel_axis=-1)
    assert_array_equal(first_page(resized("x.tif", "3x5", "bicubic"))[0], expected, strict=True)


@pytest.mark.parametrize("mode", ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"])
def test_every_mode_takes_deep_pictures(mode):
    tifffile.imwrite("x.tif", np.tile(np.arange(0, 64000, 1000, np.uint16), (4, 1)))
    row = tifffile.imread(by_resize("x.tif", "2x32", mode))[0, 4:-4]
    assert_array_equal(row, np.arange(8000, 56000, 2000) + (1000 if mode == "nearest" else 500))


@pytest.mark.parametrize(
    ("suffix", "bands"),
    [
        *(("png", n) for n in (1, 2, 3, 4)),
        ("jp2", 1),
        ("jp2", 3),
        ("j2k", 3),
        ("pgm", 1),
        ("ppm", 3),
    ],
)
def test_sixteen_bits_in_other_formats(resized, suffix, bands):
    pixels = np.ascontiguousarray(WORDS[..., :bands])
    if suffix == "png":
        Path("x.png").write_bytes(deep_png(pixels))
    elif suffix.startswith("j"):
        Path(f"x.{suffix}").write_bytes(imagecodecs.jpeg2k_encode(pixels, codecformat=suffix))
    else:
        assert OpenImageIO.ImageBuf(pixels).write(f"x.{suffix}")
    result = as_read(resized(f"x.{suffix}", "12x16", "nearest"))
    assert_array_equal(np.atleast_3d(result), doubled(pixels), strict=True)


def test_twelve_bits_stay_twelve(resized):
    tifffile.imwrite("x.tif", np.uint16([[0, 0, 4095, 4095]]), bitspersample=12)
    result, tags = first_page(resized("x.tif", "1x16", "bicubic"))
    assert (tags["BitsPerSample"], result[0, 0], result.max()) == (12, 0, 4095)
    output_of("run interpolate x.tif scale_factor=1 -o y.png")
    assert_array_equal(pixels_of("y.png"), [[0, 0, 65535, 65535]])


@pytest.mark.parametrize(
    ("stored", "bits", "brightness"),
    [(np.uint16(1000), 16, 64535), (np.uint8(10), 8, 245), (np.uint8(3), 4, 204), (np.True_, 1, 0)],
)
def test_white_is_zero(resized, stored, bits, brightness):
    tifffile.imwrite("x.tif", np.full((2, 8), stored), photometric="miniswhite", bitspersample=bits)
    result, tags = first_page(resized("x.tif", "1x1"))
    assert (result.item(), tags["PhotometricInterpretation"]) == (brightness, 1)


@pytest.mark.parametrize("compression", ["group4", "group3", "tiff_ccitt", "packbits"])
def test_a_fax_becomes_grey_and_by_nearest_stays_one_bit(resized, compression):
    stripes = np.tile([False, True], (16, 16))
    Image.fromarray(stripes).save("x.tif", compression=compression)
    assert_allclose(pixels_of(resized("x.tif", "4x4", "bicubic")), 127.5, atol=8)
    assert_array_equal(
        pixels_of(resized("x.tif", "32x64", "nearest")), doubled(stripes), strict=True
    )


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("CMYK", "x.tif", {}),
        ("CMYK", "x.jpg", {}),
        ("LAB", "x.tif", {}),
        ("RGB", "x.tif", {"compression": "jpeg"}),
        ("YCbCr", "x.tif", {"compression": "jpeg"}),
    ],
)
def test_colour_models(resized, mode, name, options):
    # Near grey, so that LAB's a and b change sign from one column to the next.
    pair = np.uint8([[[150, 140, 150], [140, 150, 140]]])
    Image.fromarray(np.tile(pair, (16, 8, 1))).convert(mode).save(name, **options)
    with Image.open(resized(name, "2x2")) as result:
        assert result.mode == mode.replace("YCbCr", "RGB")
        assert_allclose(result.convert("RGB"), 145, atol=3)
    output_of(f"run avg_pool {name} kernel_size=8 -o y.png")
    assert_allclose(pixels_of("y.png"), 145, atol=3)
    assert as_read(name).shape == (16, 16, 3)


@pytest.mark.parametrize("below_the_page", [False, True])
def test_overviews_are_no_frames(resized, below_the_page):
    with tifffile.TiffWriter("x.tif") as tiff:
        tiff.write(WORDS[..., 0], subifds=2 if below_the_page else None, metadata=None)
        for step in (2, 4):
            tiff.write(WORDS[::step, ::step, 0], subfiletype=1, metadata=None)
    with tifffile.TiffFile(resized("x.tif", "12x16", "nearest")) as result:
        [page] = result.pages
        assert_array_equal(page.asarray(), doubled(WORDS[..., 0]))


@pytest.mark.parametrize("orientation", UPRIGHT)
def test_a_turned_tiff_with_position_tags_is_upright_and_whole(resized, orientation):
    tags = [(274, 3, 1, orientation), (286, 5, 1, (3, 1)), (287, 5, 1, (2, 1))]
    for pixels in (WORDS[..., 0], WORDS[..., :3]):
        tifffile.imwrite("x.tif", pixels, extratags=tags, resolution=(10, 10))
        expected = doubled(UPRIGHT[orientation](pixels))
        result, kept = first_page(resized("x.tif", "{}x{}".format(*expected.shape), "nearest"))
        assert_array_equal(result, expected)
        assert "Orientation" not in kept


def test_a_turned_jpeg_with_a_tag_of_the_wrong_type():
    entries = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    block = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4)
    Image.fromarray(np.uint8([[0] * 20 + [255] * 20] * 20)).save("x.jpg", exif=block)
    output_of("resize x.jpg -o out --shorter-side 10")
    output_of("run avg_pool x.jpg kernel_size=2 -o x.jpg")
    for name in ("out/x.jpg", "x.jpg"):
        with Image.open(name) as result:
            assert (result.size, result.getexif().get(274, 1)) == ((10, 20), 1)
            assert_allclose(np.asarray(result)[[2, 17], 5], [0, 255], atol=3)


@pytest.mark.parametrize(("bits", "sample"), [(8, b"\x37"), (16, b"\x37\x37")])
def test_the_light_stays_under_a_gamma(resized, bits, sample):
    chunks = b"gAMA" + struct.pack(">I", 100_000), b"cHRM" + struct.pack(">8I", *range(1, 9))
    Path("x.png").write_bytes(png((2, 2), bits, 0, [sample * 2] * 2, *chunks))
    name = resized("x.png", "1x1")
    assert all(chunk in Path(name).read_bytes() for chunk in chunks)
    assert pixels_of(name).item() == int.from_bytes(sample, "big")
    output_of("resize x.png -o out --size 1 --format bmp")
    assert pixels_of("out/x.bmp").item() == 128  # 55/255 of the light, in sRGB.


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_deep_picture_keeps_its_profile(resized, suffix):
    tifffile.imwrite("source.tif", WORDS[..., :3], iccprofile=PROFILE)
    output_of(f"run interpolate source.tif scale_factor=1 -o x.{suffix}")
    with Image.open(resized(f"x.{suffix}", "3x3")) as result:
        assert result.info["icc_profile"] == PROFILE


@pytest.mark.parametrize(
    ("bits", "colour_type", "row", "key"),
    [
        (1, 0, b"\xc0", [1]),
        (2, 0, b"\xf0", [3]),
        (4, 0, b"\xff\0", [15]),
        (8, 0, b"\x09\x09\0\0", [9]),
        (16, 0, b"\1\2\1\2\1\3\1\3", [258]),
        (8, 2, b"\1\2\3" * 2 + b"\1\2\4" * 2, [1, 2, 3]),
        (16, 2, b"\0\1\0\2\0\3" * 2 + b"\0\1\0\2\0\4" * 2, [1, 2, 3]),
    ],
)
def test_a_clear_colour(bits, colour_type, row, key):
    clear = b"tRNS" + struct.pack(f">{len(key)}H", *key)
    Path("x.png").write_bytes(png((1, 4), bits, colour_type, [row], clear))
    output_of("run avg_pool x.png kernel_size=1x2 -o y.png")
    names = ["y.png", by_resize("x.png", "1x2", "box")]
    assert [pixels_of(name, "RGBA")[0, :, 3].tolist() for name in names] == [[0, 255]] * 2
    assert pixels_of(by_resize("x.png", "1x2", "nearest"), "RGBA")[0, :, 3].tolist() == [0, 255]


WHITE_BESIDE_CLEAR = np.uint8([[[255, 255, 255, 255], [0, 0, 0, 0]]])


@pytest.mark.parametrize(
    "call",
    [
        "interpolate {} size=1x1 mode=bilinear",
        "interpolate {} size=1x1 mode=area",
        "avg_pool {} kernel_size=1x2",
        "adaptive_avg_pool {} output_size=1x1",
        "resize_image {} size=1x1 mode=bilinear",
        "resize_image {} size=1x1 mode=bilinear alpha=1",
    ],
)
def test_a_weighted_sum_premultiplies_once(call):
    Image.fromarray(WHITE_BESIDE_CLEAR).save("x.png")
    tifffile.imwrite("x.tif", WHITE_BESIDE_CLEAR, photometric="rgb", extrasamples=["assocalpha"])
    np.save("x.npy", np.moveaxis(WHITE_BESIDE_CLEAR, -1, 0))
    for name in ("x.png", "x.tif", "x.npy"):
        output_of(f"run {call.format(name)} -o y.png")
        assert pixels_of("y.png").tolist() == [[[255, 255, 255, 128]]]
    output_of(f"run {call.format('x.tif')} -o y.tif")
    result, tags = first_page("y.tif")
    assert (result.tolist(), tags["ExtraSamples"]) == ([[[128] * 4]], (1,))


def test_a_filter_for_each_band_premultiplies_and_an_array_does_not():
    Image.fromarray(WHITE_BESIDE_CLEAR).save("x.png")
    np.save("w.npy", np.full((4, 1, 1, 2), 0.5, np.float32))
    output_of("run conv_transpose x.png groups=4 --weight w.npy -o y.png")
    assert pixels_of("y.png")[0, 1].tolist() == [255, 255, 255, 128]
    output_of("run avg_pool x.png kernel_size=1x2 -o y.npy")
    assert np.load("y.npy").tolist() == [[[127.5] * 4]]


@pytest.mark.parametrize("kind", ["assocalpha", "unassalpha"])
@pytest.mark.parametrize(("dtype", "full"), [("uint8", 200), ("uint16", 60000), ("float32", 1)])
def test_alpha_of_every_depth_beside_another_band(resized, dtype, full, kind):
    pixels = np.array([[[full] * 5, [0] * 5]], dtype)
    tifffile.imwrite("x.tif", pixels, photometric="rgb", extrasamples=[kind, 0], planarconfig=1)
    colour = full / 2 if kind == "assocalpha" else full
    assert first_page(resized("x.tif", "1x1"))[0].tolist() == [[[colour] * 3 + [full / 2] * 2]]


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "tga", "bmp", "ico", "jp2", "qoi", "dds"])
def test_lossless_stays_lossless_with_its_alpha(resized, suffix):
    if suffix == "bmp":
        Path("x.bmp").write_bytes(imagecodecs.bmp_encode(BYTES))
    else:
        Image.fromarray(BYTES).save(f"x.{suffix}", lossless=True, exact=True, sizes=[(8, 6)])
    assert_array_equal(pixels_of(resized(f"x.{suffix}", "12x16", "nearest")), doubled(BYTES))


def test_webp_is_lossy_only_if_it_was_or_the_user_says_so():
    image = Image.fromarray(COLOURS[BYTES[..., 0] % 4])
    image.save("exact.webp", lossless=True)
    image.save("lossy.webp")
    words = "resize exact.webp lossy.webp --size 12x16 --mode nearest --quality 80"
    output_of(f"{words} -o out")
    assert_array_equal(pixels_of("out/exact.webp"), doubled(np.asarray(image)))
    output_of(f"{words} -o named --format webp")
    assert all(
        b"VP8 " in Path(name).read_bytes() for name in ("out/lossy.webp", "named/exact.webp")
    )


@pytest.mark.parametrize("suffix", ["gif", "png", "tif", "bmp", "tga", "pcx", "ico"])
def test_labels_keep_their_numbers(resized, suffix):
    labels = np.uint8([[0, 5, 20, 255]])
    indexed(labels).save(f"x.{suffix}", optimize=False, sizes=[(4, 1)])
    name = resized(f"x.{suffix}", "2x8", "nearest")
    assert_array_equal(pixels_of(name), doubled(labels))
    assert_array_equal(pixels_of(name, "RGB"), PALETTE[doubled(labels)])


@pytest.mark.parametrize("suffix", ["gif", "png", "tif"])
def test_labels_keep_their_numbers_in_every_frame(resized, suffix):
    labels = np.uint8([[[0, 5, 20, 255]], [[20, 0, 255, 5]], [[255, 20, 5, 0]]])
    first, *others = map(indexed, labels)
    first.save(f"x.{suffix}", save_all=True, append_images=others, optimize=False)
    name = resized(f"x.{suffix}", "1x8", "nearest")
    assert_array_equal(as_read(name, "--labels"), labels.repeat(2, 2))
    assert_array_equal(frames_of(name)[0], PALETTE[labels.repeat(2, 2)])


def test_labels_are_never_scaled_to_fit_a_format():
    tifffile.imwrite("x.tif", np.int32([[0, 7, 300]]))
    assert "cannot hold these labels" in error_of(
        "run max_pool x.tif kernel_size=1 --labels -o y.gif"
    )
    output_of("run max_pool x.tif kernel_size=1 --labels -o y.png")
    assert pixels_of("y.png").tolist() == [[0, 7, 300]]
    tifffile.imwrite("x.tif", np.uint16([[0, 7, 200]]))
    output_of("run max_pool x.tif kernel_size=1 --labels -o y.gif")
    assert pixels_of("y.gif").tolist() == [[0, 7, 200]]


def test_an_icon_has_the_size_that_was_asked_for(resized):
    Image.new("RGBA", (64, 64), "red").save("x.ico")
    assert pixels_of(resized("x.ico", "40x40")).shape == (40, 40, 4)
    assert pixels_of(resized("x.ico", "20x100")).shape == (20, 100, 4)
    assert "more than the 256 that ICO can hold" in run_command("resize x.ico -o big --size 300")[2]


@pytest.mark.parametrize("loop", [0, 3])
@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_keeps_its_frames_and_delays(resized, suffix, loop):
    first, *others = (Image.new("RGB", (8, 6), tuple(colour)) for colour in COLOURS[:3].tolist())
    options = {"duration": [80, 80, 250], "loop": loop, "lossless": True}
    first.save(f"x.{suffix}", save_all=True, append_images=others, **options)
    name = resized(f"x.{suffix}", "3x4")
    frames, delays = frames_of(name)
    assert_array_equal(frames, np.broadcast_to(COLOURS[:3, None, None], (3, 3, 4, 3)))
    with Image.open(name) as result:
        assert (delays, result.info["loop"]) == ([80, 80, 250], loop)


@pytest.mark.parametrize("suffix", ["gif", "png"])
def test_frames_stay_apart_when_alike_and_do_not_show_through(resized, suffix):
    frames = np.zeros((3, 2, 8, 4), np.uint8)
    frames[:2, :, :4] = frames[2, :, 4:] = 255
    frames[1, 0, 0, 0] = 0  # The resize does not pick this pixel.
    first, *others = map(Image.fromarray, frames)
    first.save(f"x.{suffix}", save_all=True, append_images=others, disposal=2 * (suffix == "gif"))
    alpha = frames_of(resized(f"x.{suffix}", "1x2", "nearest"), "RGBA")[0][:, 0, :, 3]
    assert alpha.tolist() == [[255, 0], [255, 0], [0, 255]]


def test_pages_of_any_type_and_size():
    pages = [WORDS[..., 0], BYTES[:4, :4, :3], np.float32(BYTES[:2, :, 0])]
    with tifffile.TiffWriter("x.tif") as tiff:
        for page in pages:
            tiff.write(page)
    output_of("run interpolate x.tif scale_factor=2 -o y.tif")
    with tifffile.TiffFile("y.tif") as result:
        for page, source in zip(result.pages, pages, strict=True):
            assert_array_equal(page.asarray(), doubled(source), strict=True)
    assert "differ in shape" in error_of("run interpolate x.tif scale_factor=2 -o y.npy")


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"imagej": True, "truncate": True}])
def test_a_stack_keeps_its_axes_and_its_scale(resized, options):
    stack = GENERATOR.integers(0, 65536, (3, 2, 6, 8), np.uint16)
    facts = {"axes": "ZCYX", "unit": "um", "spacing": 2.5}
    tifffile.imwrite("x.tif", stack, byteorder=">", resolution=(4, 4), metadata=facts, **options)
    with tifffile.TiffFile(resized("x.tif", "12x24", "nearest")) as result:
        assert_array_equal(result.asarray(), stack.repeat(2, 2).repeat(3, 3))
        assert (result.series[0].axes, result.pages[0].resolution) == ("ZCYX", (12, 8))
        assert not options or result.series[0].dataoffset  # ImageJ reads it in one piece.
    assert_array_equal(as_read("x.tif"), stack.reshape(6, 6, 8))


def test_a_format_that_is_only_read_becomes_png_or_if_need_be_tiff():
    Path("flat.psd").write_bytes(flat_psd(BYTES[..., :3]))
    Path("deep.psd").write_bytes(flat_psd(WORDS[..., :3]))
    Path("inks.psd").write_bytes(flat_psd(BYTES))
    light = np.float32(WORDS[..., :3] / 1000)
    assert OpenImageIO.ImageBuf(light).write("light.exr")
    Image.new("L", (1, 1)).save("flat.png")
    names = "flat.psd deep.psd inks.psd light.exr flat.png"
    assert "flat.psd became out/flat-2.png" in output_of(
        f"resize {names} -o out --size 12x16 --mode nearest"
    )
    assert_array_equal(pixels_of("out/flat-2.png"), doubled(BYTES[..., :3]))
    assert_array_equal(as_read("out/deep.png"), doubled(WORDS[..., :3]))
    assert_array_equal(pixels_of("out/inks.tif"), doubled(255 - BYTES))
    assert_array_equal(tifffile.imread("out/light.tif"), doubled(light))


def test_heic(monkeypatch):
    colour = (200, 100, 50)
    pillow_heif.from_pillow(Image.new("RGB", (128, 64), colour)).save("x.heic")
    output_of("resize x.heic -o out --fit 32")
    assert_allclose(as_read("out/x.heic"), np.full((16, 32, 3), colour), atol=3)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    refusal = run_command("resize x.heic -o other --fit 32")[2]
    assert "x.heic: HEIC needs a package that is missing: pip install pillow-heif" in refusal


@pytest.mark.parametrize("suffix", ["heic", "avif"])
def test_what_would_be_lost_is_named_with_the_way_out(suffix):
    level = 513  # Of 1023, between two levels of 8 bits.
    if suffix == "heic":
        samples = np.full((64, 64, 3), level << 6, np.uint16).tobytes()
        pillow_heif.from_bytes("RGB;16", (64, 64), samples).save("x.heic", quality=100)
    else:
        samples = np.full((64, 64, 3), level, np.uint16)
        Path("x.avif").write_bytes(imagecodecs.avif_encode(samples, 99, bitspersample=10))
    status, _, errors = run_command(f"resize x.{suffix} -o out --size 8")
    assert (status, list(Path("out").iterdir())) == (1, [])
    assert "would lose its samples of uint16" in errors
    assert "--format png" in errors
    output_of(f"resize x.{suffix} -o out --size 8 --format png")
    assert_allclose(as_read("out/x.png") / 65535, level / 1023, atol=0.001)


def test_a_stack_that_was_cut_off_is_not_shortened_in_silence():
    with tifffile.TiffWriter("x.tif") as tiff:
        for band in range(3):
            tiff.write(WORDS[..., band], metadata=None)
    with tifffile.TiffFile("x.tif") as tiff:
        end = tiff.pages[2].offset
    Path("x.tif").write_bytes(Path("x.tif").read_bytes()[:end])
    assert "would lose its last pages" in run_command("resize x.tif -o out --size 2")[2]
    assert "has lost its last pages" in output_of("resize x.tif -o out --size 2 --format tif")


def test_a_named_format_is_consent_to_its_loss():
    Image.fromarray(WHITE_BESIDE_CLEAR * np.uint8([1, 0, 0, 1])).save("alpha.png")
    tifffile.imwrite("deep.tif", np.uint16([[0, 100 * 257]]))
    tifffile.imwrite("unit.tif", np.float32([[0.2, 1.1]]))
    tifffile.imwrite("signed.tif", np.int16([[-1000, 3000]]))
    tifffile.imwrite("pages.tif", np.uint8([[[1, 2]], [[3, 4]]]), photometric="minisblack")
    output = output_of("resize . -o out --size 1x2 --format pcx")
    assert pixels_of("out/alpha.pcx").tolist() == [[[255, 0, 0], [255, 255, 255]]]
    rows = {"deep": [0, 100], "unit": [51, 255], "signed": [0, 255], "pages": [1, 2]}
    assert {name: pixels_of(f"out/{name}.pcx")[0].tolist() for name in rows} == rows
    assert "out/pages.pcx: has only the first of 2 frames" in output
    assert "out/signed.pcx: has -1000 as black and 3000 as white" in output


def test_a_named_type_is_the_results():
    tifffile.imwrite("x.tif", np.uint8([[1, 2]]))
    output_of("run avg_pool x.tif kernel_size=1x2 --dtype float32 -o y.tif")
    assert_array_equal(tifffile.imread("y.tif"), np.float32([[1.5]]), strict=True)
    output_of("run avg_pool x.tif kernel_size=1x2 --dtype float32 -o y.png")
    assert_array_equal(pixels_of("y.png"), np.uint8([[2]]), strict=True)


def test_every_kind_of_picture_can_be_written_in_every_format():
    grey, size = 100, (16, 16)
    Path("in").mkdir()
    flat = Image.new("RGB", size, (grey,) * 3)
    for mode in ("L", "LA", "RGB", "RGBA", "CMYK", "LAB"):
        flat.convert(mode).save(f"in/{mode}.tif")
    flat.quantize(2).save("in/palette.png")
    flat.save("in/key.png", transparency=(1, 2, 3))
    flat.save("in/frames.tif", save_all=True, append_images=[flat.convert("LA"), flat.quantize(2)])
    tifffile.imwrite("in/deep.tif", np.full((*size, 3), grey * 257, np.uint16))
    tifffile.imwrite("in/float.tif", np.full(size, grey / 255))
    for format in FORMATS.values():
        suffix = format.suffixes[0]
        output_of(f"resize in -o {suffix[1:]} --size 8x12 --mode nearest --format {suffix}")
        for path in Path(suffix[1:]).iterdir():
            if format.name not in ("PDF", "EPS"):  # These cannot be read back.
                output_of(f"run interpolate {path} scale_factor=1 -o back.bmp")
                back = pixels_of("back.bmp", "RGB")
                assert_allclose(back, np.full((8, 12, 3), grey), atol=3, err_msg=str(path))


@pytest.mark.parametrize("suffix", ["exr", "hdr"])
def test_light_stays_linear_and_unclipped_in_pfm(suffix):
    light = np.full((4, 4, 3), [0.25, 5, 16], np.float32)
    assert OpenImageIO.ImageBuf(light).write(f"x.{suffix}")
    output_of(f"resize x.{suffix} -o out --size 2 --format pfm")
    assert_allclose(as_read("out/x.pfm"), light[:2, :2], rtol=1e-6)


@pytest.mark.parametrize(("top", "left"), [(2, 1), (-2, 5), (20, -20)])
def test_an_openexr_picture_is_its_display_window(top, left):
    stored = OpenImageIO.ImageBuf(np.float32(BYTES[..., :3]))
    stored.set_origin(left, top)
    stored.set_full(1, 11, 0, 9, 0, 1)
    assert stored.write("x.exr")
    assert_array_equal(as_read("x.exr"), stored.get_pixels("float", stored.roi_full))


def test_fits_has_its_physical_values():
    counts = WORDS[..., 0]
    stored = np.int16(counts.astype(int) - 32768)
    Path("x.fits").write_bytes(fits(stored, BSCALE=1, BZERO="3.2768000000E+04"))
    assert_array_equal(as_read("x.fits"), counts, strict=True)
    Path("x.fits").write_bytes(fits(stored, BSCALE="5.0D-1", BZERO=-100000.25))
    assert_array_equal(as_read("x.fits"), np.float32(stored / 2 - 100000.25), strict=True)


def test_fits_keeps_its_planes_and_extensions():
    Path("x.fits").write_bytes(fits(np.moveaxis(BYTES[..., :3], 2, 0)))
    assert_array_equal(as_read("x.fits"), BYTES[..., :3])
    planes = np.moveaxis(WORDS.view(np.int16), 2, 0)
    Path("x.fits").write_bytes(fits(planes))
    assert_array_equal(as_read("x.fits"), planes)
    extensions = b"".join(fits(plane, PCOUNT=0, GCOUNT=1) for plane in planes[1:])
    Path("x.fits").write_bytes(fits(planes[0], EXTEND="T") + extensions)
    assert_array_equal(as_read("x.fits"), planes)
    Path("x.fits").write_bytes(fits(np.uint8(0), EXTEND="T") + extensions)
    assert_array_equal(as_read("x.fits"), planes[1:])


def test_jpeg_xl_has_alpha_beside_grey_and_loses_no_frames_in_silence():
    if "jpegxl" not in OpenImageIO.get_string_attribute("input_format_list"):
        pytest.skip("this OpenImageIO does not read JPEG XL")
    for pixels in (BYTES[..., :2], WORDS[..., :3], WORDS[..., :1], np.float16(BYTES / 255)):
        pixels = np.vstack([pixels, pixels // 3])
        Path("x.jxl").write_bytes(imagecodecs.jpegxl_encode(pixels, lossless=True))
        became = "x.tif" if pixels.dtype.kind == "f" else "x.png"
        assert f"out/{became}" in output_of("resize x.jxl -o out --size 4 --overwrite")
        assert pixels.shape[2] != 2 or pixels_of("out/x.png").shape == (4, 4, 2)
    frames = np.stack([BYTES[..., :3], BYTES[..., 1:]])
    Path("x.jxl").write_bytes(imagecodecs.jpegxl_encode(frames, lossless=True))
    assert "would lose its other frames" in run_command("resize x.jxl -o other --size 4")[2]


@pytest.mark.parametrize(
    ("dtype", "bits", "bands"),
    [("uint16", 12, 3), ("uint16", 15, 1), ("uint16", 16, 2), ("int16", 16, 1), ("int8", 8, 1)],
)
@pytest.mark.parametrize("suffix", ["jp2", "j2k"])
def test_jpeg_2000_keeps_its_numbers(dtype, bits, bands, suffix):
    pixels = (WORDS[..., :bands] >> (16 - bits)).astype(dtype).squeeze()
    encoded = imagecodecs.jpeg2k_encode(pixels, codecformat=suffix, bitspersample=bits)
    Path(f"x.{suffix}").write_bytes(encoded)
    assert_array_equal(as_read(f"x.{suffix}"), pixels, strict=True)
    if pixels.dtype.kind == "i":
        assert "--format tif" in run_command(f"resize x.{suffix} -o out --size 4")[2]
        return
    result = Path(by_resize(f"x.{suffix}", "12x16", "nearest")).read_bytes()
    assert_array_equal(imagecodecs.jpeg2k_decode(result), doubled(pixels), strict=True)
    output_of(f"run interpolate out/x.{suffix} scale_factor=0.5 -o y.png")
    assert_allclose(as_read("y.png") / 65535, pixels / (2**bits - 1), atol=1e-5)


@pytest.mark.parametrize("highest", [20, 1000, 4095])
@pytest.mark.parametrize("kind", [2, 5, 6])
def test_netpbm_keeps_its_numbers(resized, highest, kind):
    pixels = (WORDS[..., : 3 if kind == 6 else 1] % (highest + 1)).squeeze()
    stored = pixels.astype(">u2" if highest > 255 else "u1")
    body = " ".join(map(str, pixels.flat)).encode() if kind == 2 else stored.tobytes()
    Path("x.pnm").write_bytes(f"P{kind} 8 6 # Counts.\n{highest}\n".encode() + body)
    assert_array_equal(as_read("x.pnm"), pixels)
    result = Path(resized("x.pnm", "12x16", "nearest")).read_bytes()
    assert result.endswith(f"\n{highest}\n".encode() + doubled(stored).tobytes())
    assert as_read(resized("x.pnm", "12x16", "bicubic")).max() <= highest
    for name in ("y.png", "y.tga"):
        output_of(f"run interpolate x.pnm scale_factor=1x1 -o {name}")
        white = np.iinfo((shades := as_read(name)).dtype).max
        assert_allclose(shades / white, pixels / highest, atol=0.51 / white)
    if kind != 6 and highest != 4095:
        output_of("run interpolate x.pnm scale_factor=1x1 --labels -o y.tif")
        assert_array_equal(tifffile.imread("y.tif"), pixels)


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_a_raster_of_few_bits_keeps_its_classes(resized, bits):
    classes, no_data = BYTES[..., 0] >> (8 - bits), str(2**bits - 1)
    tifffile.imwrite("x.tif", classes, bitspersample=bits, extratags=[(42113, 2, 0, no_data)])
    result, tags = first_page(resized("x.tif", "12x16", "nearest"))
    assert_array_equal(result, doubled(classes))
    assert (tags["BitsPerSample"], tags["GDAL_NODATA"]) == (bits, no_data)
    assert_array_equal(as_read("x.tif"), classes)


@pytest.mark.parametrize("bits", [1, 4])
def test_white_stays_white_in_jpeg_2000_of_few_bits(bits):
    white = np.full((8, 8), 2**bits - 1, np.uint8)
    Path("x.jp2").write_bytes(imagecodecs.jpeg2k_encode(white, bitspersample=bits))
    output_of("resize x.jp2 -o out --size 1 --format png")
    assert pixels_of("out/x.png").item() == 255


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGB", "bmp"), ("RGBA", "tga"), ("P", "gif"), ("P", "ppm"), ("L", "webp"), ("LA", "tga")],
)
def test_colours_become_srgb_where_the_profile_is_lost(mode, suffix):
    is_grey = mode[0] == "L"
    profile = (
        imagecodecs.cms_profile("gray", gamma=1) if is_grey else imagecodecs.cms_profile("adobergb")
    )
    image = Image.fromarray(BYTES if "A" in mode else BYTES[..., :3]).convert(mode)
    image.save("x.png", icc_profile=profile)
    profiles = io.BytesIO(profile), io.BytesIO(PROFILE)
    colours = image.convert("L" if is_grey else "RGB")
    exactly = ImageCms.Flags.NOOPTIMIZE
    expected = ImageCms.profileToProfile(colours, *profiles, outputMode="RGB", flags=exactly)
    output_of(f"resize x.png -o out --size 6x8 --format {suffix}")
    result = pixels_of(f"out/x.{suffix}", "RGBA")
    assert_allclose(result[..., :3], np.asarray(expected, int), atol=1)
    assert_array_equal(result[..., 3], np.asarray(image.convert("RGBA"))[..., 3])
    if mode == "L":
        output_of("run interpolate x.png scale_factor=1x1 --labels -o y.gif")
        assert_array_equal(pixels_of("y.gif"), image)

    for harmless in (PROFILE, profile[:200]):
        image.save("x.png", icc_profile=harmless)
        output_of(f"resize x.png -o out --size 6x8 --format {suffix} --overwrite")
        assert_array_equal(pixels_of(f"out/x.{suffix}", "RGBA"), image.convert("RGBA"))


@pytest.mark.parametrize("bands", [3, 4])
def test_a_webp_animation_keeps_the_clear_canvas_around_its_frames(resized, bands):
    frames = np.zeros((2, 8, 8, bands), np.uint8)
    frames[0, 2:4, 2:6] = frames[1, 4:6, 2:6] = (200, 30, 30, 255)[:bands]
    first, second = map(Image.fromarray, frames)
    first.save("x.webp", save_all=True, append_images=[second], duration=50, lossless=True)
    assert_array_equal(as_read("x.webp"), frames)
    result = resized("x.webp", "16x16", "nearest")
    assert_array_equal(frames_of(result, None)[0], frames.repeat(2, 1).repeat(2, 2))


@pytest.mark.parametrize("suffix", ["bmp", "tga", "pcx", "tif", "gif"])
def test_a_palettes_transparency_is_laid_on_white(suffix):
    image = Image.fromarray(np.uint8([[0, 1, 2, 3]]))
    image.putpalette(COLOURS.tobytes())
    image.save("x.png", transparency=bytes([0, 0, 51, 255]))
    output_of(f"resize x.png -o out --fit 4 --format {suffix}")
    assert_array_equal(pixels_of(f"out/x.{suffix}"), [[0, 1, 2, 3]])
    first = (255, 0, 0, 0) if suffix == "gif" else (255,) * 4
    expected = [first, (255,) * 4, (204, 204, 255, 255), (9, 99, 199, 255)]
    assert_array_equal(pixels_of(f"out/x.{suffix}", "RGBA"), [expected])


def test_a_volume_in_one_page_keeps_its_axes(resized):
    volume = np.moveaxis(WORDS, 2, 0)
    options = {"volumetric": True, "tile": (2, 16, 16), "photometric": "minisblack"}
    tifffile.imwrite("x.tif", volume, metadata={"axes": "ZYX"}, **options)
    with tifffile.TiffFile(resized("x.tif", "6x8", "nearest")) as result:
        assert result.series[0].axes == "ZYX"
        assert_array_equal(result.asarray(), volume)


def test_a_call_of_one_axis_works_along_an_images_rows():
    Image.fromarray(BYTES[..., :3]).save("x.png")
    output_of("run interpolate x.png size=16x -o y.png")
    assert_array_equal(pixels_of("y.png"), BYTES[..., :3].repeat(2, 1))
