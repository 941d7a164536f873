import pytest

from nighttrain.errors import InfrastructureError
from nighttrain.storage import Location


def test_what_is_written_is_listed_read_and_deleted(place):
    file = place / "logs/a.gz"  # pyarrow would compress this, by its name
    file.write_bytes(b"plain")
    assert (file.exists(), file.read_bytes(), (place / "logs").children()) == (True, b"plain", [file])
    file.delete_file()
    file.delete_file()
    assert (file.exists(), (place / "nowhere").children()) == (False, [])
    with pytest.raises(FileNotFoundError):
        file.read_bytes()


def test_a_failure_names_the_place(bucket):
    with pytest.raises(InfrastructureError, match="could not write s3://no-such-bucket/a"):
        Location(uri="s3://no-such-bucket/a", endpoint=bucket.endpoint).write_bytes(b"")
