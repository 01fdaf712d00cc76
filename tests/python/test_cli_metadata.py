"""A file's only copy keeps its metadata, no other result leaks any, and a map stays in place."""

import os
import stat
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import ExifTags, Image, PngImagePlugin

from command_line import error_of, output_of
from image_files import by_resize, by_run, deep_png, exif, first_page

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6" dc:title="secret title"/></x:xmpmeta>'
GEOMETRIES = {
    "a corner and a scale": [(33550, 12, 3, (10, 20, 0)), (33922, 12, 6, (0, 0, 0, 500, 900, 0))],
    "an inner point": [(33550, 12, 3, (10, 20, 0)), (33922, 12, 6, (3, 2, 0, 530, 860, 0))],
    "a matrix": [(34264, 12, 16, (10, 1, 0, 500, 2, -20, 0, 900, *[0] * 7, 1))],
    "control points": [(33922, 12, 18, (0, 0, 0, 5, 9, 0, 16, 0, 0, 8, 9, 0, 0, 12, 0, 5, 3, 0))],
}


@pytest.fixture(autouse=True)
def _in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield
    os.umask(before)


def save_with_secrets(name):
    tags = exif(6)
    tags[ExifTags.Base.Artist] = "secret artist"
    tags[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2020:01:02 03:04:05"}
    tags[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 8.0, 30.0)}
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", "secret comment")
    text.add_itxt("XML:com.adobe.xmp", XMP)
    options = {"comment": b"secret comment", "description": "secret comment", "pnginfo": text}
    if name.startswith("deep"):
        chunks = b"eXIf" + tags.tobytes()[6:], b"tEXtComment\0secret comment"
        Path(name).write_bytes(deep_png(PIXELS * np.uint16(257), *chunks))
    else:
        Image.fromarray(PIXELS).save(name, exif=tags.tobytes(), xmp=XMP, **options)


@pytest.mark.parametrize("name", ["x.jpg", "x.png", "deep.png", "x.tif", "x.webp", "x.avif"])
def test_run_onto_its_own_input_keeps_the_metadata(name):
    save_with_secrets(name)
    before = Path(name).read_bytes()
    Path("link").symlink_to(".")
    output_of(f"run avg_pool {name} kernel_size=2 -o link/{name}")
    for words in (b"secret comment", b"secret title"):
        assert (words in Path(name).read_bytes()) == (words in before)
    assert b'Orientation="6"' not in Path(name).read_bytes()
    with Image.open(name) as result:
        tags = result.getexif()
        assert (result.size, tags.get(ExifTags.Base.Orientation, 1)) == ((6, 8), 1)
        assert tags[ExifTags.Base.Artist] == "secret artist"
        assert list(tags.get_ifd(ExifTags.IFD.Exif).values()) == ["2020:01:02 03:04:05"]
        assert tags.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] == (48, 8, 30)


@pytest.mark.parametrize("order", "<>")
def test_the_only_copy_of_a_tiff_keeps_any_tag(order):
    tags = [(65000, 3, 2, (1, 258)), (65001, 12, 1, 0.5), (42112, 2, 0, "<GDALMetadata/>")]
    options = {"description": "Zelle \N{MICRO SIGN}m".encode(), "software": "a scanner"}
    tifffile.imwrite("x.tif", PIXELS, byteorder=order, extratags=tags, **options)
    before = first_page("x.tif")[1]
    output_of("run avg_pool x.tif kernel_size=2 -o x.tif")
    after = first_page("x.tif")[1]
    for name in ("65000", "65001", "GDAL_METADATA", "Software"):
        assert after[name] == before[name]
    assert options["description"] in Path("x.tif").read_bytes()
    assert tifffile.imread("x.tif").shape == (6, 8, 3)


@pytest.mark.parametrize("name", ["x.gif", "x.jp2"])
def test_the_only_copy_keeps_its_comment(name):
    save_with_secrets(name)
    output_of(f"run avg_pool {name} kernel_size=2 -o {name}")
    assert b"secret comment" in Path(name).read_bytes()


@pytest.mark.parametrize("resized", [by_resize, by_run])
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "gif", "jp2"])
def test_no_other_result_has_exif_or_comments(resized, suffix):
    save_with_secrets(f"x.{suffix}")
    for size in ("4x4", "16x12", "12x16"):
        assert b"secret" not in Path(resized(f"x.{suffix}", size)).read_bytes()


@pytest.mark.parametrize(
    ("mode", "expected"), [(0o600, 0o600), (0o400, 0o600), (0o660, 0o640), (0o666, 0o644)], ids=oct
)
def test_a_result_is_no_more_readable_than_its_input(mode, expected):
    Image.fromarray(PIXELS).save("x.jpg")
    Path("x.jpg").chmod(mode)
    Path("earlier.npy").touch(0o644)
    output_of("run max_pool x.jpg kernel_size=2 -o earlier.npy --indices new.npy")
    for name in (by_resize("x.jpg", "4x4"), "earlier.npy", "new.npy"):
        assert stat.S_IMODE(Path(name).stat().st_mode) == expected


def test_access_lists_give_a_result_no_more_readers():
    def only_for(user, owner):
        """Linux's entries: the owner, that user, the group, the mask, and all others."""
        entries = [(1, owner, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
        return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *one) for one in entries)

    for name in ("listed.png", "group.png"):
        Image.fromarray(PIXELS).save(name)
        Path(name).chmod(0o640)
    Path("out").mkdir()
    try:
        os.setxattr("listed.png", "system.posix_acl_access", only_for(1234, owner=6))
        os.setxattr("out", "system.posix_acl_default", only_for(5678, owner=7))
    except (OSError, AttributeError):
        pytest.skip("the file system has no access lists")
    for _ in ("new", "replaced"):
        output_of("resize listed.png group.png -o out --size 4 --overwrite")
        assert os.getxattr("out/listed.png", "system.posix_acl_access") == only_for(1234, owner=6)
        assert "system.posix_acl_access" not in os.listxattr("out/group.png")


def test_the_results_of_a_private_folder_are_in_a_private_one():
    Path("in/mine").mkdir(0o700, parents=True)
    Image.fromarray(PIXELS).save("in/mine/x.png")
    output_of("resize in -o all --fit 4")
    output_of("resize in/mine -o one --fit 4")
    modes = [stat.S_IMODE(Path(name).stat().st_mode) for name in ("all", "all/mine", "one")]
    assert modes == [0o755, 0o700, 0o700]


def places(path):
    """The map's x and y at the centre of each pixel, by the file's tags."""
    pixels, tags = first_page(path)
    rows, columns = np.indices(pixels.shape[:2]) + (
        0.5 if tags["GeoKeyDirectoryTag"][7] == 1 else 0
    )
    if "ModelTransformationTag" in tags:
        matrix = np.reshape(tags["ModelTransformationTag"], (4, 4))[:2, [0, 1, 3]].T
    elif "ModelPixelScaleTag" in tags:
        (column, row, _, x, y, _), scale = tags["ModelTiepointTag"], tags["ModelPixelScaleTag"]
        matrix = [[scale[0], 0], [0, -scale[1]], [x - column * scale[0], y + row * scale[1]]]
    else:
        points = np.reshape(tags["ModelTiepointTag"], (-1, 6))
        matrix = np.linalg.solve(np.insert(points[:, :2], 2, 1, axis=1), points[:, 3:5])
    return np.dstack([columns, rows, np.ones_like(rows)]) @ matrix


def save_map(geometry="a corner and a scale", raster_type=1):
    """Each pixel holds its own place, so a result's pixels tell where they should lie."""
    keys = (1, 1, 0, 2, 1025, 0, 1, raster_type, 1026, 34737, 7, 0)
    tags = [*GEOMETRIES[geometry], (34735, 3, 12, keys), (34737, 2, 0, "WGS 84|")]
    options = {"extratags": tags, "photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite("x.tif", np.zeros((12, 16, 2)), **options)
    tifffile.imwrite("x.tif", places("x.tif"), **options)


@pytest.mark.parametrize("raster_type", [1, 2], ids=["area", "point"])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_georeferencing_is_rescaled(geometry, raster_type):
    for line in (
        "resize x.tif -o out --size 6x4 --mode box",
        "run interpolate x.tif size=5x7 mode=linear -o x.tif",
        "run interpolate x.tif size=5x7 mode=linear align_corners=1 -o x.tif",
        "run interpolate x.tif scale_factor=0.7x0.45 mode=linear -o x.tif",
        "run avg_pool x.tif kernel_size=3x5 -o x.tif",
        "run avg_pool x.tif kernel_size=3 stride=2 padding=1 -o x.tif",
        "run avg_pool x.tif kernel_size=4x5 stride=2x3 padding=same -o x.tif",
        "run adaptive_avg_pool x.tif output_size=4x4 -o x.tif",
    ):
        save_map(geometry, raster_type)
        assert "georeferencing" not in output_of(line)
        name = "out/x.tif" if line.startswith("resize") else "x.tif"
        pixels, tags = first_page(name)
        assert_allclose(pixels[1:-1, 1:-1], places(name)[1:-1, 1:-1], err_msg=line)
        assert tags["GeoAsciiParamsTag"] == "WGS 84|"


def test_no_data_in_a_palette_becomes_clear():
    colours = np.full((3, 256), 65535, np.uint16)
    tags = [(42113, 2, 0, "255")]
    tifffile.imwrite("x.tif", np.uint8([[1, 255]]), colormap=colours, extratags=tags)
    result, kept = first_page(by_resize("x.tif", "1x1"))
    assert (result.tolist(), "GDAL_NODATA" in kept) == ([[[255, 255, 255, 128]]], False)
    assert first_page(by_resize("x.tif", "1x4", "nearest"))[1]["GDAL_NODATA"] == "255"


def test_georeferencing_that_cannot_be_kept_is_said_to_be_gone():
    save_map()
    np.save("w.npy", np.ones((2, 2, 2, 2)))
    assert "has no georeferencing" in output_of("resize x.tif -o out --size 4 --format png")
    line = "run conv_transpose x.tif stride=2 --weight w.npy -o"
    assert "y.tif: has no georeferencing" in output_of(f"{line} y.tif")
    assert "ModelTiepointTag" not in first_page("y.tif")[1]
    assert "has no georeferencing; name another file" in error_of(f"{line} x.tif")

    Image.fromarray(PIXELS).save("scan.png")
    Path("scan.pgw").write_text("10\n0\n0\n-10\n500\n900\n")
    assert "has no georeferencing" in output_of("resize scan.png -o out --size 4")
    assert "name another file" in error_of("run avg_pool scan.png kernel_size=2 -o scan.png")


@pytest.mark.parametrize(
    ("dtype", "no_data"), [("uint8", 0), ("int16", -9999), ("float32", np.nan)]
)
def test_no_data_is_not_blended_into_data(dtype, no_data):
    pixels = np.where([[1, 0, 1, 1, 0, 0], [0, 0, 1, 0, 0, 0]], 100, no_data).astype(dtype)
    scale = '<Item name="SCALE" sample="0" role="scale">0.1</Item>'
    items = f'<GDALMetadata><Item name="NOTE">secret</Item>{scale}</GDALMetadata>'
    tifffile.imwrite("x.tif", pixels, extratags=[(42113, 2, 0, str(no_data)), (42112, 2, 0, items)])
    output_of("run avg_pool x.tif kernel_size=2 -o y.tif")
    for name in ("y.tif", by_resize("x.tif", "1x3", "box")):
        result, tags = first_page(name)
        assert_allclose(result, [[100, 100, no_data]])
        assert tags["GDAL_NODATA"] == str(no_data)
        assert tags["GDAL_METADATA"] == f"<GDALMetadata>{scale}</GDALMetadata>"


@pytest.mark.parametrize(
    ("dtype", "no_data", "row", "mode"),
    [
        ("uint8", 0, [3, 3, 200, 200], "bicubic"),
        ("uint8", 255, [252, 252, 9, 9], "lanczos"),
        ("int16", 0, [-2, -2, 1, 1], "bilinear"),
        ("float32", 0, [-1, -1, 15, 15], "bilinear"),
    ],
)
@pytest.mark.parametrize("resized", [by_resize, by_run])
def test_data_never_becomes_no_data(resized, dtype, no_data, row, mode):
    tifffile.imwrite("plain.tif", np.array([row], dtype))
    tifffile.imwrite("x.tif", np.array([row], dtype), extratags=[(42113, 2, 0, str(no_data))])
    plain = tifffile.imread(by_run("plain.tif", "1x32", mode))
    result = tifffile.imread(resized("x.tif", "1x32", mode))
    assert no_data in plain
    assert no_data not in result
    assert_allclose(result, plain.astype(float), atol=1e-30 if dtype == "float32" else 1)


@pytest.mark.parametrize(
    ("dtype", "no_data"), [("uint8", 255), ("int16", -9999), ("float32", np.nan)]
)
@pytest.mark.parametrize(("operator", "first"), [("avg_pool", 20), ("max_pool", 30)])
def test_no_data_is_left_out_of_a_maximum_and_of_an_array(dtype, no_data, operator, first):
    rows = [[10, no_data, 0, no_data, no_data, no_data], [no_data, 30, 0, 0, no_data, no_data]]
    tifffile.imwrite("x.tif", np.array(rows, dtype), extratags=[(42113, 2, 0, str(no_data))])
    for name, read in (("y.tif", tifffile.imread), ("y.npy", np.load)):
        output_of(f"run {operator} x.tif kernel_size=2 -o {name}")
        assert_allclose(read(name), [[first, 0, no_data]])
    assert "use interpolate" in error_of("run resize_image x.tif size=1x3 -o y.tif")


def test_an_edge_filter_has_data_away_from_no_data():
    heights = np.float32([[1, 2, 4, -9999, 8, 16]])
    tifffile.imwrite("x.tif", heights, extratags=[(42113, 2, 0, "-9999")])
    np.save("w.npy", np.float32([[[[1, -1]]]]))
    for name, read in (("y.tif", tifffile.imread), ("y.npy", np.load)):
        output_of(f"run conv_transpose x.tif padding=0x1 --weight w.npy -o {name}")
        assert_allclose(read(name), [[1, 2, -9999, -9999, 8]])
