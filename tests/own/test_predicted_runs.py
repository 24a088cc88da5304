from capsjax.data.labelled import IMAGES
from capsjax.data.readers.options import Options
from capsjax.data.tables import unlabelled
from capsjax.storage.files import as_path
from tests.helpers import write_files
from tests.own.pictures import encoded, picture


def test_a_table_of_run_lengths_names_the_pictures_to_predict(tmp_path):
    runs = "1 2 5 2 9 2 13 2 17 2"
    table = "ImageId,EncodedPixels\n" + "".join(f"{k}.png,{runs}\n" for k in range(3))
    files = {f"{k}.png": encoded(picture(0, k)) for k in range(3)}
    write_files(tmp_path, files | {"train.csv": table.encode()})
    (rows,) = unlabelled.read(as_path(tmp_path / "train.csv"), IMAGES, Options(), is_text=False)
    assert [path.name for path in rows.examples.items] == list(files)
