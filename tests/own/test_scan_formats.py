"""DICOM and TIFF as scanners and microscopes write them."""

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
import tifffile
from etils import epath

from capsjax.data.formats import raw
from capsjax.data.scans import volumes
from capsjax.errors import CapsjaxError
from tests.own.scans import dice, load, mask_of, place, save, save_slices, slice_of, upright

VALUES = np.random.default_rng(0).integers(4096, size=(6, 8, 10)).astype("u2")
AXIAL = VALUES[:, ::-1, ::-1, None]


def slices(values=VALUES, **elements):
    return [slice_of(x, (0, 0, 2 * k), **elements) for k, x in enumerate(values)]


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return [dataset]


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        ("JPEGLosslessSV1", lambda x: imagecodecs.jpeg8_encode(x, lossless=True, bitspersample=12)),
        ("JPEGLSLossless", imagecodecs.jpegls_encode),
        ("JPEG2000Lossless", lambda x: imagecodecs.jpeg2k_encode(x, 0, codecformat="J2K")),
        ("RLELossless", None),
    ],
)
def test_compressed_slices_give_their_values(tmp_path, syntax, encode):
    headers = slices(BitsStored=16, HighBit=15)
    for header, pixels in zip(headers, VALUES, strict=True):
        if encode:
            header.PixelData = pydicom.encaps.encapsulate([bytes(encode(pixels))])
            header.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
        else:
            header.compress(pydicom.uid.RLELossless)
    np.testing.assert_array_equal(upright(save_slices(tmp_path, headers)), AXIAL)


def test_monochrome1_is_inverted(tmp_path):
    folder = save_slices(tmp_path, slices(4095 - VALUES, greys="MONOCHROME1"))
    np.testing.assert_array_equal(upright(folder), AXIAL)


def test_an_enhanced_file_is_read_by_its_functional_groups(tmp_path):
    header = slice_of(VALUES)
    header.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=[0, 1, 0, 0, 0, -1]),
        PixelMeasuresSequence=item(PixelSpacing=[0.5, 0.7]),
        PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-1024),
    )
    header.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=item(ImagePositionPatient=[3 * k, 0, 0]))[0] for k in range(6)
    ]
    values, scan = volumes.read_scan(save_slices(tmp_path, [header]) / "IM0")
    np.testing.assert_array_equal(values[..., 0], np.flip(VALUES.transpose(1, 2, 0)) - 1024.0)
    np.testing.assert_allclose(scan.in_upright_order(scan.steps), (0.5, 0.7, 3))


def test_a_seriess_mask_has_the_grid_that_itk_gives_the_series(tmp_path):
    folder = save_slices(tmp_path / "scan", slices())
    ending, data = volumes.encoded_like((upright(folder)[..., 0] > 2000).astype("u1"), folder)
    (path := tmp_path / f"mask{ending}").write_bytes(data)
    scan = SimpleITK.ReadImage([str(folder / f"IM{k}") for k in range(6)])
    mask = SimpleITK.ReadImage(str(path))
    assert mask.IsSameImageGeometryAs(scan)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(mask), VALUES > 2000)
    np.testing.assert_array_equal(nibabel.load(path).get_qform(), np.diag([-1, -1, 2, 1]))


@pytest.mark.parametrize("heights", [(0, 2.5, 5, 10, 15, 20), (0, 2.5, 5, 10, 12.5, 15)])
def test_uneven_slices_are_put_on_an_even_grid(tmp_path, heights):
    headers = [slice_of(np.full((4, 4), 10 * z, "u2"), (0, 0, z)) for z in heights]
    values, scan = volumes.read_scan(save_slices(tmp_path, headers))
    assert scan.steps[0] == 2.5
    np.testing.assert_allclose(values[:, 0, 0, 0], np.arange(0, 10 * heights[-1] + 1, 25))


def test_a_tilted_series_keeps_its_shear_and_meets_its_mask(tmp_path):
    rod = np.zeros((5, 8, 6), "u1")
    rod[range(5), range(6, 1, -1), 2] = 1
    folder = save_slices(tmp_path / "scan", [slice_of(x, (0, k, 3 * k)) for k, x in enumerate(rod)])
    values, upright_rod = upright(folder)[..., 0], np.zeros((6, 12, 5), "u1")
    upright_rod[2, 6] = 1
    for mask, affine in [(rod.T, None), (rod.T, [-1, -1, 3.16, 1]), (upright_rod, [-1, -1, 3, 1])]:
        path = save(tmp_path / "mask.nii", mask, affine and np.diag(affine))
        assert dice(mask_of(path, folder), values) == 1
    (path := tmp_path / "a.nii.gz").write_bytes(volumes.encoded_like(values, folder)[1])
    assert nibabel.load(path).affine[:3, 2].tolist() == [0, -1, 3]
    scan = SimpleITK.ReadImage([str(folder / f"IM{k}") for k in range(5)])
    assert SimpleITK.ReadImage(str(path)).IsSameImageGeometryAs(scan, 1e-4)


def test_slices_that_lie_on_no_grid_are_refused(tmp_path):
    headers = [slice_of(x, (3 * (k == 2), 0, k)) for k, x in enumerate(VALUES)]
    with pytest.raises(CapsjaxError, match="shifted against each other"):
        upright(save_slices(tmp_path, headers))


def test_of_several_series_the_scan_is_read_or_the_flag_chooses(tmp_path, capsys):
    scan = slices(SeriesNumber=2, SeriesDescription="T1 axial")
    save_slices(tmp_path, [*scan, scan[0]])
    save_slices(tmp_path, slices(VALUES[:2, :4], SeriesInstanceUID="1.4"), "A")
    np.testing.assert_array_equal(upright(tmp_path), AXIAL)
    assert "only number 2" in capsys.readouterr().err
    save_slices(tmp_path, slices(VALUES // 2, SeriesInstanceUID="1.5", SeriesNumber=3), "B")
    with pytest.raises(CapsjaxError, match=r"T1 axial.*--series"):
        upright(tmp_path)
    np.testing.assert_array_equal(upright(tmp_path, series="t1"), AXIAL)
    np.testing.assert_array_equal(upright(tmp_path, series="3"), AXIAL // 2)


def test_echoes_are_channels(tmp_path):
    save_slices(tmp_path, [*slices(VALUES // 2, EchoNumbers=2), *slices(EchoNumbers=1)])
    np.testing.assert_array_equal(upright(tmp_path), np.concatenate([AXIAL, AXIAL // 2], -1))


def test_a_segmentation_object_is_empty_where_it_has_no_frames(tmp_path):
    folder, header = save_slices(tmp_path / "scan", slices()), slice_of(np.ones((2, 8, 10), "u1"))
    header.SegmentSequence = item(SegmentNumber=1, SegmentLabel="liver")
    header.SharedFunctionalGroupsSequence = item(
        PixelMeasuresSequence=item(PixelSpacing=[1, 1], SliceThickness=2),
        SegmentIdentificationSequence=item(ReferencedSegmentNumber=1),
    )
    header.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, z]))[0] for z in (8, 2)
    ]
    mask = mask_of(save_slices(tmp_path, [header]) / "IM0", folder)
    assert mask.mean((1, 2)).tolist() == [0, 1, 0, 0, 1, 0]


def test_radiographs_are_pictures(tmp_path):
    for k, name in enumerate("ab"):
        views = [
            slice_of(x, Modality="DX", InstanceNumber=x[0, 0].item())
            for x in VALUES[3 * k : 3 * k + 3]
        ]
        save_slices(tmp_path / name, views)
    data = load(tmp_path)
    assert data.dataset.class_names == ("a", "b") and data.input.noun == "image"
    assert data.dataset.train.arrays["image"].shape == (6, 8, 10, 1)


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("ZCYX", {"imagej": True}),
        ("CZYX", {"ome": True}),
        ("TCYX", {"imagej": True}),
        ("ZCYX", {"metadata": {}}),
        ("ZYXC", {"metadata": {}}),
    ],
)
def test_a_hyperstack_is_read_by_its_axes(tmp_path, axes, options):
    values = np.stack([VALUES, VALUES // 2], -1)
    stored = values.transpose(["ZYXC".index(x) for x in axes.replace("T", "Z")])
    tifffile.imwrite(tmp_path / "a.tif", stored, **{"metadata": {"axes": axes}} | options)
    assert volumes.is_volume(epath.Path(tmp_path / "a.tif"))
    np.testing.assert_array_equal(upright(tmp_path / "a.tif"), values)


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"ome": True}, {"photometric": "minisblack"}]
)
def test_pages_that_are_channels_make_no_volume(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", VALUES[:3], metadata={"axes": "CYX"}, **options)
    assert not volumes.is_volume(epath.Path(tmp_path / "a.tif"))


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (np.stack([VALUES] * 3, -1), {"photometric": "rgb"}),
        (VALUES.astype("i1"), {}),
        (VALUES / 4, {}),
        (VALUES, {"byteorder": ">", "compression": "lzw"}),
        (VALUES, {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}),
    ],
)
def test_a_stack_gives_its_values(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert volumes.is_volume(epath.Path(tmp_path / "a.tif"))
    np.testing.assert_array_equal(upright(tmp_path / "a.tif"), values.reshape(6, 8, 10, -1))


def test_pages_that_were_appended_are_a_stack(tmp_path):
    for page in VALUES:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    np.testing.assert_array_equal(upright(tmp_path / "a.tif")[..., 0], VALUES)


def test_gdals_page_of_valid_pixels_is_no_slice(tmp_path):
    with tifffile.TiffWriter(path := place(tmp_path / "a.tif")) as file:
        file.write(VALUES[0], metadata=None)
        file.write(VALUES[0] > 9, subfiletype=4, photometric="mask", metadata=None)
    assert not volumes.is_volume(path)


def test_a_stacks_calibration_is_its_spacing_and_its_masks(tmp_path):
    sizes = {"axes": "ZYX", "PhysicalSizeZ": 2, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.25}
    tifffile.imwrite(scan := place(tmp_path / "a.ome.tif"), VALUES, metadata=sizes)
    (mask := place(tmp_path / "b.tif")).write_bytes(volumes.encoded_like(VALUES, scan)[1])
    for path in (scan, mask):
        np.testing.assert_allclose(volumes.read(path).steps, (2e-3, 5e-4, 2.5e-4))


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha", "a.tif", "a.npy", "IM0"])
def test_a_volume_past_the_limit_is_refused_from_its_header(tmp_path, monkeypatch, name):
    save_slices(tmp_path, [slice_of(VALUES)])
    np.save(tmp_path / "a.npy", VALUES)
    if name not in ("a.npy", "IM0"):
        save(tmp_path / name, VALUES)
    monkeypatch.setattr(raw, "spare_bytes", lambda: 3000)
    with pytest.raises(CapsjaxError, match="Crop it") as refusal:
        volumes.read(epath.Path(tmp_path / name))
    assert "--memory_mb" not in str(refusal.value)
