import numpy as np
import pytest
import SimpleITK

from capsjax.data.scans import volumes
from capsjax.errors import CapsjaxError
from capsjax.storage.files import as_path


@pytest.mark.parametrize("suffix", ["nrrd", "nhdr", "mha", "mhd"])
def test_a_flipped_bit_in_compressed_values_is_noticed(tmp_path, suffix):
    values = np.random.default_rng(0).integers(256, size=(9, 20, 20), dtype=np.uint8)
    path = as_path(tmp_path / f"a.{suffix}")
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(values), str(path), useCompression=True)
    assert volumes.read_scan(path)[0].sum() == values.sum()
    largest = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    data = bytearray(largest.read_bytes())
    data[-1000] ^= 4
    largest.write_bytes(data)
    with pytest.raises(CapsjaxError, match=r"Cannot read the volume .*a\."):
        volumes.read_scan(path)
