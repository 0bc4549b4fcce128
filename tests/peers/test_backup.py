"""`luciola copy` between folders and buckets, while the source is in use."""

import numpy as np
import pyarrow as pa
from clusters import url
from pyarrow import flight


def everything(node, prefix=""):
    reply = node.get(f"{prefix}/api/v1/query", query='{__name__=~".+"}[1d]', time=80_000)
    return reply.json()["data"]["result"]


def lines(name, first, count=12):
    return "".join(f'{name}{{instance="{n}"}} {n + 0.5} {(first + n) * 1000}\n' for n in range(count))


def test_a_folder_moves_to_a_bucket_which_is_backed_up_and_restored(site, tmp_path):
    single = site.node(tmp_path / "data", config={"workspaces": {"team": {"max_labels": 9}}})
    single.put_text(lines("flushed", 100) + lines("deleted", 100))
    single.admin("tsdb/delete_series", **{"match[]": "deleted"})
    single.put_text(lines("logged", 200))
    single.put_text(lines("theirs", 300), "/workspaces/team")
    assert site.run("copy", tmp_path / "data", url("moved")).returncode == 0

    nodes = site.cluster("moved", 2)
    assert everything(nodes[0]) == everything(single)
    assert {series["metric"]["__name__"] for series in everything(single)} == {"flushed", "logged"}
    nodes[1].put_text(lines("in_heads", 400))
    expected = [everything(nodes[0], prefix) for prefix in ("", "/workspaces/team")]
    assert [len(series) for series in expected] == [36, 12]
    assert site.run("copy", url("moved"), tmp_path / "backup").returncode == 0
    site.kill_nodes()

    assert "already has a workspace" in site.run("copy", tmp_path / "backup", url("moved")).stderr
    assert site.run("copy", tmp_path / "backup", url("restored")).returncode == 0
    for data in (url("restored"), tmp_path / "backup"):
        restored = site.node(data)
        assert [everything(restored, prefix) for prefix in ("", "/workspaces/team")] == expected
        assert restored.api("workspaces/team")["settings"] == {"max_labels": 9}


def test_a_damaged_file_is_not_copied(site, tmp_path):
    node = site.node(tmp_path / "data")
    node.put_text(lines("up", 100))
    node.stop()
    victim = next((tmp_path / "data").rglob("*.samples.parquet"))
    victim.write_bytes(victim.read_bytes()[:-1] + b"?")
    refused = site.run("copy", tmp_path / "data", tmp_path / "backup")
    assert refused.returncode == 1
    assert f"{victim.name} is damaged" in refused.stderr


def test_a_large_file_goes_up_in_pieces_and_comes_back_through_a_small_cache(site, tmp_path):
    node, count = site.node(url("large"), "--cache-size=2MiB"), 800_000
    values = np.random.default_rng(1).random(count)
    table = pa.table({"time": pa.array(np.arange(count), pa.timestamp("ms")), "value": values})
    with flight.connect(f"grpc://{node.flight}") as client:
        writer, _ = client.do_put(flight.FlightDescriptor.for_path("noise"), table.schema)
        with writer:
            writer.write_table(table)
        node.admin("flush")
        assert list(site.minio.objects.glob("large/workspaces/default/data/*/*/*.samples.parquet/*/part.2"))
        read = client.do_get(flight.Ticket("SELECT value FROM noise")).read_all()
    assert np.array_equal(read["value"].to_numpy(), values)
