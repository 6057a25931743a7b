import hashlib
import shutil
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from tests.workers.datasets.files import checked_counts, class_folders, put, recipes
from workers.datasets.archives import Download
from workers.datasets.folder import Folder
from workers.datasets.gtsrb import Gtsrb
from workers.errors import InputError


def pack(folder, kind):
    return Path(shutil.make_archive(folder, kind, folder.parent, folder.name))


@pytest.fixture
def pets(tmp_path):
    return class_folders(tmp_path / "pets", {"cat": 0, "dog": 1})


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_reads_like_its_folder_and_is_never_stale(pets, kind):
    assert recipes(Folder(path=pack(pets, kind)).select()) == recipes(Folder(path=pets).select())
    class_folders(pets, {"emu": 2})
    assert checked_counts(Folder(path=pack(pets, kind)).select()) == (12, 3)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_a_cut_archive_is_named_and_leaves_nothing(pets, kind, data_folder):
    archive = pack(pets, kind)
    archive.write_bytes(archive.read_bytes()[:-200])
    with pytest.raises(InputError, match=f"cannot unpack .*{archive.name}"):
        Folder(path=archive).select()
    assert not any(path.is_dir() for path in (data_folder / "unpacked").iterdir())


def test_an_archive_writes_nothing_outside_its_folder(tmp_path, data_folder):
    with tarfile.open(tmp_path / "bad.tar", "w") as archive:
        archive.add(put(tmp_path / "1.png"), "../../outside.png")
    with pytest.raises(InputError, match="outside the folder"):
        Folder(path=tmp_path / "bad.tar").select()
    assert not (data_folder / "outside.png").exists()


def test_a_file_that_is_no_archive(tmp_path):
    with pytest.raises(InputError, match="neither a folder nor an archive"):
        Folder(path=put(tmp_path / "1.png")).select()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """GTSRB's three zips in small, on a loopback server that stands in for their makers'."""
    served = tmp_path / "served"
    class_folders(tmp_path / "train" / "GTSRB" / "Final_Training" / "Images", {"00001": 1, "00002": 2}, suffix=".ppm")
    put(tmp_path / "test" / "GTSRB" / "Final_Test" / "Images" / "00000.ppm", 2)
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "GT-final_test.csv").write_text("Filename;ClassId\n00000.ppm;2\n")
    zips = [Path(shutil.make_archive(served / name, "zip", tmp_path / name)) for name in ("train", "test", "labels")]

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            self.server.requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=served)) as server:
        server.requests, server.folder = [], served
        home = f"http://127.0.0.1:{server.server_port}"
        downloads = tuple(Download(f"{home}/{file.name}", hashlib.md5(file.read_bytes()).hexdigest()) for file in zips)
        monkeypatch.setattr(Gtsrb, "downloads", downloads)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_download_happens_once(server):
    assert not Gtsrb().is_present()
    assert not server.requests
    for _ in range(2):
        assert checked_counts(Gtsrb().select()) == (10, 1)
    assert Gtsrb().is_present()
    assert server.requests == ["/train.zip", "/test.zip", "/labels.zip"]


def test_a_wrong_checksum_is_refused_and_a_damaged_copy_replaced(server, data_folder):
    intact = (server.folder / "test.zip").read_bytes()
    (server.folder / "test.zip").write_bytes(intact + b"!")
    with pytest.raises(InputError, match=r"intact test\.zip.*MD5"):
        Gtsrb().select()
    assert not Gtsrb().is_present()
    (server.folder / "test.zip").write_bytes(intact)
    Gtsrb().select()
    (data_folder / "test.zip").write_bytes(intact[:-1])
    assert checked_counts(Gtsrb().select()) == (10, 1)
    assert (data_folder / "test.zip").read_bytes() == intact


def test_offline_the_error_says_what_to_put_where_and_that_works(server, data_folder):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError) as raised:
        Gtsrb().select()
    assert all(each.url in str(raised.value) for each in Gtsrb.downloads)
    assert f"into {data_folder}" in str(raised.value)
    shutil.copytree(server.folder, data_folder, dirs_exist_ok=True)
    assert checked_counts(Gtsrb().select()) == (10, 1)


def test_a_path_may_be_the_folder_that_the_zips_were_saved_to(server):
    assert checked_counts(Gtsrb(path=server.folder).select()) == (10, 1)
    assert not server.requests
