"""A store on S3, which has no renaming."""

import pytest
import s3fs
import xarray as xr
from moto.server import ThreadedMotoServer

import sweep
from sweep.engine.store.objects import Store

PARAMS = {"images": "demo/china1", "height_px": 16, "sizes_px": [7, 9], "pool_px": [8]}


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": str(tmp_path / "none"),
        "SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", settings["ENDPOINT_URL"])
    s3fs.S3FileSystem.clear_instance_cache()
    s3fs.S3FileSystem().mkdirs("lab", exist_ok=True)  # moto keeps its buckets between servers.
    yield "s3://lab"
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


def test_an_empty_folder_becomes_a_store(bucket):
    s3fs.S3FileSystem().call_s3("put_object", Bucket="lab", Key="empty/")
    store = Store.at(f"{bucket}/empty/")
    assert not store.is_created()
    store.create()
    assert store.names("") == ["_work", "zarr.json"]


def test_maps_are_read_by_xarray_verified_and_cleaned(bucket, run_here):
    store, params = f"{bucket}/out.zarr", PARAMS | {"layers": "c1", "semisaturation": 0.1}
    run_here({"sweeps": {"it": {"experiment": "features", "params": params}}}, store)

    (group,) = sweep.open(store).intermediates("it")
    kept = xr.open_zarr(store, group=group, consolidated=False).c1_band0
    assert (kept.values == sweep.evaluate("features", **PARAMS, layers="c1").c1_band0.values).all()
    assert not sweep.verify(store)
    assert any("/chunks/" in path for path in sweep.clean(store, everything=True))
    result = xr.open_zarr(store, group="it", consolidated=False).c1_band0.load()
    assert (result.values == sweep.evaluate("features", **params).c1_band0.values).all()

    s3fs.S3FileSystem().pipe_file(f"{store}/it/c1_band0/notes.txt", b"mine")
    place = sweep.remove(store, "it")
    assert (xr.open_zarr(store, group=place, consolidated=False).c1_band0 == result).all()
    assert Store.at(store).names("") == ["_kept", "_work", "zarr.json"]
