"""Three nodes under steady writes and queries, while nodes and the bucket fail."""

import os
import shutil
import time
from contextlib import contextmanager

import pytest
from clusters import Site, wait_for_members
from history import History
from servers import wait_until

OUTAGE_SECONDS = float(os.environ.get("OUTAGE_SECONDS", 3))


def test_nothing_acknowledged_is_lost_or_left_out(tmp_path_factory):
    with Site(tmp_path_factory.mktemp) as site:
        a, b, c = nodes = site.cluster("faults", 3, "--distribute-above=0")
        with History(nodes) as history:

            @contextmanager
            def phase(name, serving):
                began = time.monotonic()
                yield
                over = time.monotonic()
                wait_until(lambda: history.serves(serving, over), f"service after {name}")
                print(f"{name}: longest gap {history.longest_gap(serving, began, time.monotonic()):.1f} s")

            def logs():
                return site.minio.names("faults/workspaces/default/wal")

            with phase("no fault", nodes):
                wait_until(lambda: len(history.acknowledged) > 10, "writes")

            with phase("kill -9 with the disk wiped", [b, c]):
                a.kill()
                shutil.rmtree(a.folder)
                a.folder.mkdir()
                time.sleep(1)
                a.start_again()
                wait_for_members(nodes)

            with phase("a pause until the log is adopted", [a, c]):
                paused = b.api("cluster")["members"][0]["id"]
                wait_until(lambda: any(name.startswith(paused) for name in logs()), "a log")
                b.pause()
                wait_until(
                    lambda: a.metric("luciola_adoptions_total") + c.metric("luciola_adoptions_total") >= 2,
                    "adoptions",
                )
                wait_until(
                    lambda: sum(name.startswith(paused) for name in logs()) == 1, "only the fence to be left"
                )
            with phase("resuming", nodes):
                b.resume()
                wait_for_members(nodes)
            wait_until(lambda: "taken over this node's log" in b.log.read_text(), "the fence to be met")

            for place, node in enumerate(nodes):
                with phase(f"restart of node {place}", [other for other in nodes if other is not node]):
                    node.restart()
                    assert node.log.read_text().count("stopped") == 1
                    wait_for_members(nodes)

            site.minio.kill()
            time.sleep(OUTAGE_SECONDS)
            refused = a.post("/api/v1/import/prometheus", "up 1\n")
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
            site.minio.start_again()
            with phase("after the bucket came back", nodes):
                pass

        site.kill_nodes()
        heir = site.cluster("faults", 1)[0]
        history.read(heir, heir.session)
        history.check()
        assert set(history.refusals) == {503}
        print(f"{len(history.acknowledged)} writes acknowledged, {len(history.reads)} reads checked")

        history.reads[-1].writes[history.targets[0]].remove(max(history.acknowledged))
        with pytest.raises(AssertionError, match="acknowledged, but not read"):
            history.check()
